//! How much memory the process can touch before the system kills it.
//!
//! Linux grants almost any allocation and kills the process later, so a refusal has to come from a
//! limit of our own. Where these files do not exist there is no default limit.

use std::{fs, path::Path};

/// One part in this many is left for the program, its stacks and the system.
const HEADROOM: usize = 8;

pub(crate) fn default_limit() -> usize {
    let read = |path: &Path| fs::read_to_string(path).ok();
    available(read).map_or(usize::MAX, |bytes| bytes - bytes / HEADROOM)
}

/// The least of the physical memory and the limits of the control groups above the process.
fn available(read: impl Fn(&Path) -> Option<String>) -> Option<usize> {
    let physical = read(Path::new("/proc/meminfo")).and_then(|text| {
        let line = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        line.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
    });
    let groups = read(Path::new("/proc/self/cgroup")).unwrap_or_default();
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
    limits.chain(physical).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(files: &[(&str, &str)]) -> Option<usize> {
        available(|path| files.iter().find(|file| Path::new(file.0) == path).map(|f| f.1.into()))
    }

    #[test]
    fn the_tightest_limit_wins() {
        let physical = ("/proc/meminfo", "MemTotal:       8 kB\nMemFree: 1 kB\n");
        assert_eq!(with(&[]), None);
        assert_eq!(with(&[physical]), Some(8192));
        let unified = [
            physical,
            ("/proc/self/cgroup", "0::/a/b\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/memory.max", "4096\n"),
        ];
        assert_eq!(with(&unified), Some(4096));
        let legacy = [
            physical,
            ("/proc/self/cgroup", "3:cpu:/\n2:memory:/outside\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
        ];
        assert_eq!(with(&legacy), Some(1000));
    }
}
