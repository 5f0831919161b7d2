//! The flag `--memory`.

use bytesize::ByteSize;

#[derive(clap::Args)]
pub struct Memory {
    /// How much memory all tables together may use for recent events, such as 200MB or 2GiB. The rest are in the store.
    #[arg(long, value_name = "SIZE", global = true, env = "RETIDE_MEMORY", default_value = "512MB", value_parser = size)]
    memory: u64,
}

fn size(text: &str) -> Result<u64, &'static str> {
    // A bare number would be bytes, where megabytes were probably meant.
    let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| size.as_u64()).ok_or("give a number and a unit, such as 200MB or 2GiB")
}

impl Memory {
    pub fn apply(&self) {
        retide_table::set_memory_budget(self.memory);
    }
}
