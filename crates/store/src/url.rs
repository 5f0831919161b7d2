//! The URLs of stores and archives.

use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// A URL or a file's path, with the parameters that nobody has taken yet.
#[derive(Clone)]
pub(crate) struct Url {
    /// In lower case, and empty for a path.
    pub scheme: String,
    /// What lies between the scheme, with its slashes, and the parameters.
    pub body: String,
    /// As they were written.
    pub parameters: Vec<String>,
}

pub(crate) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn name_of(parameter: &str) -> &str {
    parameter.split('=').next().unwrap_or_default()
}

impl Url {
    pub fn parse(text: &str) -> Self {
        let text = if text == ":memory:" { "memory:" } else { text };
        let is_scheme = |(scheme, rest): &(&str, &str)| {
            // One letter is a drive.
            let is_word = scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            let known = ["memory", "sqlite", "file", "postgres", "postgresql", "redis", "rediss", "s3"];
            is_word && (rest.starts_with("//") || known.contains(&&*scheme.to_ascii_lowercase()))
        };
        let Some((scheme, rest)) = text.split_once(':').filter(is_scheme) else {
            return Self { scheme: String::new(), body: text.into(), parameters: Vec::new() };
        };
        let (body, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self {
            scheme: scheme.to_ascii_lowercase(),
            body: body.strip_prefix("//").unwrap_or(body).into(),
            parameters: query.split('&').filter(|parameter| !parameter.is_empty()).map(Into::into).collect(),
        }
    }

    /// The file or directory that it names, if it is of that kind.
    pub fn path(&self) -> Option<String> {
        match &*self.scheme {
            "" => Some(self.body.clone()),
            "sqlite" | "file" => Some(decoded(&self.body)),
            _ => None,
        }
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        let parameter = self.parameters.remove(self.parameters.iter().position(|other| name_of(other) == name)?);
        Some(decoded(parameter.split_once('=').unwrap_or_default().1))
    }

    pub fn take_positive(&mut self, name: &str) -> Result<Option<u64>> {
        let parse = |text: String| {
            let number = text.parse().ok().filter(|number| *number > 0);
            number.ok_or_else(|| Error::invalid(format!("{name}={text:?} in the URL must be a whole number above 0")))
        };
        self.take(name).map(parse).transpose()
    }

    /// Refuses a parameter that nobody took. Its name is not shown where it could be part of a password.
    pub fn finish(&self, known: &str) -> Result<()> {
        let Some(parameter) = self.parameters.first() else { return Ok(()) };
        let name = if self.parameters.concat().contains('@') { "" } else { name_of(parameter) };
        Err(Error::invalid(format!("the URL has an unknown or repeated parameter {name:?}; it takes {known}")))
    }
}

/// A URL that is fit for a message: it has no user, password or parameters.
pub fn without_secrets(text: &str) -> String {
    let url = Url::parse(text);
    match text.rsplit_once('@').filter(|_| url.path().is_none()) {
        // With a stray `?` or `@` there is no telling where a password ends.
        Some((before, _)) if before.contains('?') => format!("{}://...", url.scheme),
        Some((_, after)) => format!("{}://{}", url.scheme, after.split('?').next().unwrap_or_default()),
        None if url.scheme.is_empty() => text.into(),
        None => text.split('?').next().unwrap_or_default().into(),
    }
}

/// The SQLite file that `url` names.
pub fn file_of(url: &str) -> Option<String> {
    Url::parse(url).path()
}

/// The SQLite file that opening `url` would create.
pub fn missing_file(url: &str) -> Option<String> {
    file_of(url).filter(|path| !path.is_empty() && matches!(Path::new(path).try_exists(), Ok(false)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_taken_as_it_is() {
        for path in ["a.db", "C:\\data\\a.db", "C://a.db", "what?.db", "12:30.db", "50%25.db"] {
            assert_eq!(Url::parse(path).path().as_deref(), Some(path));
        }
        assert_eq!(Url::parse("sqlite:///a%20b.db?namespace=x").path().as_deref(), Some("/a b.db"));
    }

    #[test]
    fn no_password_is_shown() {
        assert_eq!(without_secrets("redis://:secret@host:1/2?x=secret"), "redis://host:1/2");
        for url in
            ["redis://a:sec/ret@h", "redis://a:sec?ret@h", "redis://a:sec@ret@h", "postgres://h?password=sec@ret"]
        {
            let shown = without_secrets(url);
            assert!(!shown.contains("sec") && !shown.contains("ret"), "{shown}");
        }
    }
}
