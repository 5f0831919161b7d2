//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::io;
use std::path::Path;

#[derive(Default)]
pub(super) struct Passfile(String);

/// Like libpq, it refuses a file that other users may read or write.
fn read_private(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it; run chmod 600 on it"));
    }
    std::fs::read_to_string(path)
}

/// Splits a line at its colons. A backslash makes the next character an ordinary one.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

impl Passfile {
    /// A file that cannot be used gives no passwords, since the server may not ask for one.
    pub fn read(path: &Path) -> Self {
        match read_private(path) {
            Ok(text) => Self(text),
            Err(error) => {
                tracing::warn!(file = %path.display(), %error, "the PostgreSQL password file is ignored");
                Self::default()
            }
        }
    }

    /// The password of the first line that matches. A field that is `*` matches anything.
    pub fn password(&self, host: &str, port: &str, database: &str, user: &str) -> Option<String> {
        let matches = |field: &String, wanted: &str| field == "*" || field == wanted;
        let is_socket = host.starts_with('/');
        for line in self.0.lines().filter(|line| !line.starts_with('#')) {
            if let [its_host, its_port, its_database, its_user, password, ..] = &fields(line)[..]
                && (matches(its_host, host) || (is_socket && its_host == "localhost"))
                && matches(its_port, port)
                && matches(its_database, database)
                && matches(its_user, user)
            {
                return Some(password.clone());
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::Passfile;

    #[test]
    fn the_first_line_that_matches_gives_the_password() {
        let lines = ["#*:*:*:*:no", "short:line", r"\:\:1:5432:*:ann:a\:b\\c", "localhost:*:db:*:local", "*:1:*:*:any"];
        let file = Passfile(lines.join("\r\n"));
        assert_eq!(file.password("::1", "5432", "db", "ann").as_deref(), Some(r"a:b\c"));
        assert_eq!(file.password("/run/postgresql", "1", "db", "bob").as_deref(), Some("local"));
        assert_eq!(file.password("other", "1", "db", "bob").as_deref(), Some("any"));
        assert_eq!(file.password("::1", "5432", "db", "bob"), None);
    }
}
