//! Format 2 of a snapshot's content: that of format 1, and then [`Meters`]. These types are frozen.
//!
//! A state that has nothing to put into those is stored in format 1, which older releases can read.

use serde::{Deserialize, Serialize};

use super::v1;
use crate::aggregate::Outline;
use crate::window::Schedule;
use crate::{Decimal, Text, Time};

pub(crate) struct Image {
    pub base: v1::Image,
    pub meters: Meters,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Meters {
    pub per: Option<u64>,
    pub hold: Option<u64>,
    pub adjust: Option<u64>,
    pub schedule: Schedule,
    /// Sorted by key.
    pub samples: Vec<KeySamples>,
}

impl Meters {
    pub fn is_empty(&self) -> bool {
        [self.per, self.hold, self.adjust] == [None; 3] && self.schedule.is_empty() && self.samples.is_empty()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeySamples {
    pub key: Vec<String>,
    /// For each field that is looked back on, its samples in order.
    pub series: Vec<Vec<PieceImage>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PieceImage {
    Held {
        time: Time,
        id: Text,
        value: Decimal,
    },
    /// Only a table's snapshot has these.
    Spilled(Outline),
}
