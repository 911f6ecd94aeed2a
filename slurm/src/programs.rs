//! The programs that a setting such as `Prolog` names.

use std::path::PathBuf;

/// In reverse alphabetical order, as in Slurm, and without hidden files. A pattern may match nothing,
/// but a plain path counts even if it is missing, so that running it fails.
pub fn matching(pattern: &str) -> Result<Vec<PathBuf>, String> {
    if glob::Pattern::escape(pattern) == pattern {
        return Ok(vec![pattern.into()]);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options).map_err(|error| format!("{pattern}: {error}"))?;
    let mut paths: Vec<PathBuf> = matches.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    paths.sort_unstable_by(|a, b| b.cmp(a));
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn matches_come_in_reverse_order_without_hidden_files() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        let found = |name| matching(path(name).to_str().unwrap());
        ["a", "b", ".b.swp"].into_iter().for_each(|name| fs::write(path(name), "").unwrap());
        assert_eq!(found("*"), Ok(vec![path("b"), path("a")]));
        assert_eq!(found("c*"), Ok(Vec::new()));
        assert_eq!(found("missing"), Ok(vec![path("missing")]));
        assert!(found("[a").is_err());
    }

    #[test]
    fn a_directory_that_cannot_be_read_is_a_failure() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let closed = dir.path().join("closed");
        fs::create_dir(&closed).unwrap();
        fs::set_permissions(&closed, Permissions::from_mode(0o300)).unwrap();
        // Root reads anything. This binds one thread only, and does nothing for another user.
        let user = nix::unistd::setfsuid(65534.into());
        let found = matching(closed.join("*").to_str().unwrap());
        nix::unistd::setfsuid(user);
        fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
        assert!(found.unwrap_err().contains("closed"));
    }
}
