//! Where segments are kept: a directory or a bucket.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::limits::MAX_BATCH_BYTES;
use crate::url::{Url, without_secrets};
use crate::{Error, Options, Result};

/// More than any segment has, so that a huge file in its place is found damaged without being read.
pub(super) const MAX_SEGMENT_BYTES: u64 = MAX_BATCH_BYTES as u64 + (64 << 20);

pub(super) struct SegmentStore {
    /// The same from any working directory, and free of secrets.
    pub location: String,
    kind: Kind,
}

enum Kind {
    Directory(PathBuf),
    #[cfg(feature = "s3")]
    Bucket(super::s3::Bucket),
}

impl SegmentStore {
    pub fn open(location: &str, options: &Options) -> Result<Self> {
        let url = Url::parse(location);
        if let Some(path) = url.path().filter(|_| url.scheme != "sqlite") {
            url.finish("none")?;
            let fault = |error| Error::invalid(format!("cannot archive to {path:?}: {error}"));
            let directory: PathBuf = std::path::absolute(&path).map_err(fault)?.components().collect();
            let location = directory.to_str().ok_or_else(|| fault(io::Error::other("its path is not Unicode")))?.into();
            return Ok(Self { location, kind: Kind::Directory(directory) });
        }
        match (&*url.scheme, options) {
            #[cfg(feature = "s3")]
            ("s3", options) => super::s3::Bucket::open(url, options)
                .map(|(location, bucket)| Self { location, kind: Kind::Bucket(bucket) }),
            #[cfg(not(feature = "s3"))]
            ("s3", _) => Err(Error::new("unsupported", "S3 was not compiled in; turn on retide-store's feature s3")),
            _ => Err(Error::invalid(format!(
                "cannot archive to {}; give a directory or s3://BUCKET/PREFIX",
                without_secrets(location)
            ))),
        }
    }

    /// The full name of `name`, for messages.
    pub fn place(&self, name: &str) -> String {
        match &self.kind {
            Kind::Directory(directory) => directory.join(name).display().to_string(),
            #[cfg(feature = "s3")]
            Kind::Bucket(_) => format!("{}/{name}", without_secrets(&self.location)),
        }
    }

    /// Stores `bytes` durably, unless the name is taken. Says whether it did.
    pub async fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        match &self.kind {
            Kind::Directory(directory) => {
                on_disk("write", directory.join(name), move |path| create_file(path, &bytes)).await
            }
            #[cfg(feature = "s3")]
            Kind::Bucket(bucket) => bucket.create(name, bytes, &self.place(name)).await,
        }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match &self.kind {
            Kind::Directory(directory) => on_disk("read", directory.join(name), read_file).await,
            #[cfg(feature = "s3")]
            Kind::Bucket(bucket) => bucket.get(name, &self.place(name)).await,
        }
    }

    /// Deletes a folder with all that is in it, which may include what a crash has left.
    pub async fn delete_folder(&self, name: &str) -> Result<()> {
        match &self.kind {
            Kind::Directory(directory) => on_disk("delete", directory.join(name), delete_folder).await,
            #[cfg(feature = "s3")]
            Kind::Bucket(bucket) => bucket.delete_folder(name, &self.place(name)).await,
        }
    }
}

async fn on_disk<T: Send + 'static>(
    verb: &str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let place = path.display().to_string();
    let result = tokio::task::spawn_blocking(move || work(&path)).await.unwrap_or_else(|error| Err(error.into()));
    result.map_err(|error| Error::new("backend", format!("cannot {verb} the archive segment {place}: {error}")))
}

fn read_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let (file, mut bytes) = match fs::File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => (file?, Vec::new()),
    };
    if file.metadata()?.len() <= MAX_SEGMENT_BYTES {
        file.take(MAX_SEGMENT_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(Some(bytes))
}

fn delete_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        // A power cut must not bring it back.
        Ok(()) if cfg!(unix) => fs::File::open(path.parent().unwrap_or(path))?.sync_all(),
        result => result,
    }
}

fn create_file(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut builder = tempfile::Builder::new();
    // Other users of the store read the archive too, so the umask decides.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(directory)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    let is_created = match file.persist_noclobber(path) {
        Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => false,
        result => result.map(|_| true)?,
    };
    // Also when the name was taken: whoever took it may have crashed before this.
    if cfg!(unix) {
        fs::File::open(directory)?.sync_all()?;
        // Any folder above it may be new too. One that cannot be opened or synced was not made by this process.
        for above in directory.ancestors().skip(1) {
            if let Err(error) = fs::File::open(above).and_then(|above| above.sync_all()) {
                tracing::debug!(folder = %above.display(), %error, "a folder above the archive could not be synced");
            }
        }
    }
    Ok(is_created)
}
