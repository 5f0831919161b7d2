//! Jobs that between them use each kind of window and of state.

use retide_pipeline::Job;

/// The first is that of the golden tables.
const FLAGS: [&str; 8] = [
    "session=30m cut=1d timezone=Europe/Paris id=id op=op revision=r key=k,j source=s max_delay=1h remember=9d \
     where=j!=no members=true agg=count,sum:v,last:k",
    "tumbling=10",
    "session=10 id=id op=op agg=sum:v,min:v",
    "sliding=2h slide=1h key=k max_delay=1h lateness=1h agg=count,sum:v,stddev:v,median:v,distinct:k,first:k",
    "tumbling=1mo timezone=America/New_York key=k id=id op=op agg=max:v,distinct:v emit=changes",
    "session=30m key=k id=id op=op revision=r source=s idle=1d max_delay=1h trigger_count=2 emit=triggered",
    "session=5 key=k max_delay=0 remember=50",
    "tumbling=1h time=time key=status agg=sum:bytes",
];

/// How many there are.
pub const COUNT: u8 = FLAGS.len() as u8;

/// The job that a byte of the input chooses.
pub fn job(choice: u8) -> Job {
    let mut job = serde_json::json!({"time": "t"});
    for (flag, value) in FLAGS[usize::from(choice % COUNT)].split_whitespace().filter_map(|flag| flag.split_once('=')) {
        job[flag] = match flag {
            "key" | "agg" | "where" => value.split(',').collect(),
            "members" | "trigger_count" => serde_json::from_str(value).unwrap(),
            _ => value.into(),
        };
    }
    serde_json::from_value(job).unwrap()
}
