//! `retide table adjustments`.

use std::path::PathBuf;

use retide_formats::internal::OutputBatch;
use retide_pipeline::OutputFormat;
use retide_pipeline::internal::open_rows;
use retide_table::{AdjustmentQuery, Table};

use super::Name;
use crate::Ending;
use crate::store::{Failure, Outage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// Only this key, or the keys that start with these parts. Give the flag once for each part.
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Only those of the rows that end after this time.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only those of the rows that start before this time.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Only those of later versions.
    #[arg(long, value_name = "VERSION", default_value_t = 0)]
    after: u64,
    /// Only those of this version and earlier ones.
    #[arg(long, value_name = "VERSION")]
    through: Option<u64>,
    /// One line for each row over all those versions, and none where the changes cancel.
    #[arg(long)]
    net: bool,
    /// Compare filled rows, so that the empty windows into which a level is carried are adjusted too.
    #[arg(long, requires = "net")]
    fill: bool,
    /// Wait for more.
    #[arg(long, short, conflicts_with_all = ["net", "through", "output"])]
    follow: bool,
    /// Write to this file, which appears whole or not at all.
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The default goes by the file's extension, else is a table on a terminal and NDJSON in a pipe.
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<OutputFormat>,
}

impl Args {
    fn query(&self, table: &Table) -> Result<AdjustmentQuery, Failure> {
        let mut query = AdjustmentQuery::new().after(self.after).net(self.net).fill(self.fill);
        if !self.key.is_empty() {
            query = query.key(super::read::key(table, &self.key));
        }
        if let Some(from) = &self.from {
            query = query.from(table.parse_time("--from", from)?);
        }
        if let Some(to) = &self.to {
            query = query.to(table.parse_time("--to", to)?);
        }
        if let Some(through) = self.through {
            query = query.through(through);
        }
        Ok(query)
    }
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    if args.follow && args.output_format == Some(OutputFormat::Parquet) {
        return Err(
            retide_formats::Error::new("usage", "Parquet is whole only at its end, so it cannot be followed").into()
        );
    }
    let query = args.query(&table)?;
    let mut adjustments = table.adjustments(query.clone()).await?;
    let output = args.output.filter(|path| path != "-");
    let (encoder, mut writer) = open_rows(table.adjustment_schema(), output, args.output_format, args.follow)?;
    let mut write = |page: &[_]| {
        let mut batch = OutputBatch::of(page.iter().map(|adjustment| table.adjustment_row(adjustment)).collect());
        encoder.encode(&mut batch);
        writer.write(&batch)
    };
    while let Some(page) = adjustments.next_page().await? {
        write(&page)?;
    }
    if !args.follow {
        writer.finish()?;
        return Ok(Ending::Clean);
    }
    let mut changes = table.adjustment_changes(adjustments.version(), query).await?;
    let mut outage = Outage::default();
    loop {
        if let Some(page) = outage.tolerate(changes.wait().await)? {
            write(&page)?;
        }
    }
}
