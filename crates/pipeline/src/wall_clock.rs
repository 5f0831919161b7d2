//! The one place that reads the time of day.

use std::time::SystemTime;

use retide_core::Time;

/// Microseconds since 1970.
pub fn wall_clock() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as Time)
}
