//! The types of Kafka's protocol, in the versions of requests that have no tagged fields.

/// Reads a request. It panics if that is cut short, which ends only its connection.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("a request is cut short")
    }

    pub fn i8(&mut self) -> i8 {
        self.take(1)[0] as i8
    }

    pub fn i16(&mut self) -> i16 {
        i16::from_be_bytes(self.take(2).try_into().unwrap())
    }

    pub fn i32(&mut self) -> i32 {
        i32::from_be_bytes(self.take(4).try_into().unwrap())
    }

    pub fn i64(&mut self) -> i64 {
        i64::from_be_bytes(self.take(8).try_into().unwrap())
    }

    /// A null is read as empty.
    pub fn string(&mut self) -> String {
        let length = self.i16().max(0) as usize;
        String::from_utf8_lossy(self.take(length)).into()
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let length = self.i32().max(0) as usize;
        self.take(length)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.i32()).map(|_| item(self)).collect()
    }

    /// A list of topics, each with a list of partitions, each with its number and then what `rest` reads.
    pub fn partitions<T>(&mut self, mut rest: impl FnMut(&mut Self) -> T) -> ByPartition<T> {
        self.list(|topic| (topic.string(), topic.list(|partition| (partition.i32(), rest(partition)))))
    }
}

pub type ByPartition<T> = Vec<(String, Vec<(i32, T)>)>;

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn i16(&mut self, number: i16) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn i32(&mut self, number: i32) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn i64(&mut self, number: i64) -> &mut Self {
        self.raw(&number.to_be_bytes())
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.i16(text.len() as i16).raw(text.as_bytes())
    }

    pub fn list<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) -> &mut Self {
        self.i32(items.len() as i32);
        for each in items {
            item(self, each);
        }
        self
    }

    /// Answers each partition of a request: its number, and then what `rest` writes.
    pub fn partitions<T>(
        &mut self,
        asked: &ByPartition<T>,
        mut rest: impl FnMut(&mut Self, &str, i32, &T),
    ) -> &mut Self {
        self.list(asked, |out, (topic, partitions)| {
            out.string(topic)
                .list(partitions, |out, (number, request)| rest(out.i32(*number), topic, *number, request));
        })
    }
}
