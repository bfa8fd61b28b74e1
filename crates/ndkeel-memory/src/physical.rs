//! How much memory the process can touch before the system kills it.
//!
//! Unix systems grant almost any allocation and kill the process later, so a refusal has to come
//! from a limit of our own. Windows refuses what it cannot back, and gets no default limit.
#![allow(unsafe_code)]

use std::{fs, path::Path};

/// One part in this many is left for the program, its stacks and the system.
const HEADROOM: usize = 8;

pub(crate) fn default_limit() -> usize {
    let read = |path: &Path| fs::read_to_string(path).ok();
    let available = group_limit(read).into_iter().chain(installed()).min();
    available.map_or(usize::MAX, |bytes| bytes - bytes / HEADROOM)
}

#[cfg(unix)]
fn installed() -> Option<usize> {
    // SAFETY: `sysconf` takes any name, and answers -1 to one that it does not know.
    let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok();
    ask(libc::_SC_PHYS_PAGES)?.checked_mul(ask(libc::_SC_PAGESIZE)?)
}

#[cfg(not(unix))]
fn installed() -> Option<usize> {
    None
}

/// The least of the limits of the Linux control groups above the process.
fn group_limit(read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let limit_files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let ancestors = Path::new(group.trim_start_matches('/')).ancestors();
        Some(ancestors.map(move |group| Path::new(mount).join(group).join(file)))
    });
    let limits = limit_files.flatten().filter_map(|file| read(&file)?.trim().parse().ok());
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(files: &[(&str, &str)]) -> Option<usize> {
        group_limit(|path| files.iter().find(|file| Path::new(file.0) == path).map(|f| f.1.into()))
    }

    #[test]
    fn the_tightest_limit_wins() {
        assert_eq!(with(&[]), None);
        let unified = [
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "4096\n"),
        ];
        assert_eq!(with(&unified), Some(4096));
        let legacy = [
            ("/proc/self/cgroup", "3:cpu:/\n2:memory:/outside\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
        ];
        assert_eq!(with(&legacy), Some(1000));
    }
}
