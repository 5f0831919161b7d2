//! The sizes of buffers, caches and trees.

/// Sizes that trade speed against memory. No row, delta or refusal depends on any of them.
///
/// Releases use [`Tuning::DEFAULT`]. Tests use [`Tuning::TINY`], with which a few dozen records already fill a run,
/// collide in a cache, deepen a tree and reach a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// About how many bytes of input one thread parses at a time. The default is large enough to make hand-offs
    /// between threads rare, and small enough to be parsed while it is still in the processor's cache.
    pub chunk_bytes: usize,
    /// How many puts the fast path takes at a time, from 1 to 128.
    pub fast_path_run: usize,
    /// The most cache lines in the pane cache, and in the key cache. It must be a power of two.
    pub pane_cache_slots: usize,
    /// The fewest puts that fill the backlog of those that are far out of order.
    pub min_backlog: usize,
    /// The most entries in a leaf of a key's timeline. It must be at least 4.
    pub leaf_entries: usize,
    /// The most samples in one chunk of a key's series.
    pub chunk_samples: usize,
    /// The most children of an inner node of a timeline. It must be at least 4.
    pub node_children: usize,
    /// The fewest events for which a row may have a tally for `distinct` and percentiles. It must be at least 1.
    pub large_row_events: u64,
    /// A large row gets its tally once it has been folded more often than this. The default lets one change, which
    /// needs a before-image and an after-image, go by without the cost of making a tally.
    pub folds_before_tally: u32,
    /// About how many keys have their final sessions collected together. The default is enough to overlap their
    /// cache misses, and few enough that they stay cached.
    pub keys_per_collection: usize,
    /// A shard pauses after about this many rows or deltas, which bounds memory when much becomes final at once.
    pub rows_per_pause: usize,
    /// A shard keeps this many keys without looking for idle ones.
    pub lingering_keys: usize,
    /// The state is not compacted to free fewer slots than this.
    pub min_wasted_slots: usize,
    /// Makes a shard free its idle keys and compact its state after every batch.
    pub always_compacts: bool,
    /// The least work, in records and deltas, between a table's checkpoints while no more input is waiting.
    pub checkpoint_work: u64,
    /// The same while more input is waiting.
    pub busy_checkpoint_work: u64,
    /// A block of a checkpoint's live rows is closed once it has this many bytes.
    pub live_block_bytes: usize,
    /// The most bytes of records, rejects and deltas in an entry of a table's log. A larger commit stores them beside
    /// it.
    pub max_entry_bytes: usize,
    /// A table does not compress fewer bytes than this, which keeps a small post quick.
    pub min_packed_bytes: usize,
    /// The least work between a table's snapshots while more input is waiting. It bounds the replay after a crash.
    pub busy_snapshot_work: u64,
    /// A commit of this many records spills its new events as they come, where the windows and aggregates allow that.
    pub min_spilling_commit: u64,
    /// A table writes a run once its recent events take this much memory, even if its budget allows more.
    pub max_unwritten_bytes: u64,
    /// A block of a run is closed once it has this many bytes. Two such blocks and their keys fill a page of SQLite.
    pub run_block_bytes: usize,
    /// The most bytes of such a block that are stored under one key. One huge event can make a block larger.
    pub max_run_block_bytes: usize,
    /// How many lines of a run's filter are stored together. A line is 64 bytes.
    pub filter_block_lines: u64,
    /// How many runs of one level are merged into a run of the next.
    pub runs_per_merge: usize,
    /// For how many spills a merge is taken to be still running, even if it has ended. Tests make merges slow with it.
    pub min_merge_spills: usize,
    /// Whether a replay that only reads spills to memory, and not to a temporary file.
    pub scratch_in_memory: bool,
}

impl Tuning {
    /// The sizes that the benchmarks chose.
    pub const DEFAULT: Self = Self {
        chunk_bytes: 256 << 10,
        fast_path_run: 128,
        pane_cache_slots: 32_768,
        min_backlog: 1 << 19,
        leaf_entries: 32,
        chunk_samples: 512,
        node_children: 16,
        large_row_events: 64,
        folds_before_tally: 2,
        keys_per_collection: 512,
        rows_per_pause: 2048,
        lingering_keys: 16_384,
        min_wasted_slots: 4096,
        always_compacts: false,
        checkpoint_work: 20_000,
        busy_checkpoint_work: 500_000,
        live_block_bytes: 60_000,
        max_entry_bytes: 7 << 20,
        min_packed_bytes: 1024,
        busy_snapshot_work: 1_500_000,
        min_spilling_commit: 20_000,
        max_unwritten_bytes: u64::MAX,
        run_block_bytes: 7900,
        max_run_block_bytes: 4 << 20,
        filter_block_lines: 2048,
        runs_per_merge: 12,
        min_merge_spills: 0,
        scratch_in_memory: false,
    };

    /// The smallest useful sizes. A test that wants small chunks or constant compaction sets those itself.
    pub const TINY: Self = Self {
        fast_path_run: 5,
        pane_cache_slots: 4,
        min_backlog: 3,
        leaf_entries: 4,
        chunk_samples: 3,
        node_children: 4,
        large_row_events: 2,
        folds_before_tally: 1,
        keys_per_collection: 2,
        rows_per_pause: 3,
        lingering_keys: 2,
        min_wasted_slots: 0,
        checkpoint_work: 100,
        busy_checkpoint_work: 2500,
        live_block_bytes: 40,
        max_entry_bytes: 500,
        min_packed_bytes: 200,
        busy_snapshot_work: 2500,
        min_spilling_commit: 2,
        max_unwritten_bytes: 700,
        run_block_bytes: 100,
        max_run_block_bytes: 120,
        filter_block_lines: 1,
        runs_per_merge: 2,
        min_merge_spills: 3,
        scratch_in_memory: true,
        ..Self::DEFAULT
    };
}

impl Default for Tuning {
    fn default() -> Self {
        Self::DEFAULT
    }
}
