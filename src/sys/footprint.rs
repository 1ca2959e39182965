//! What this process holds in memory, and which shared objects it has loaded.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek};

pub struct Footprint {
    maps: File,
    sums: File,
}

impl Footprint {
    pub fn open() -> io::Result<Self> {
        Ok(Self { maps: File::open("/proc/self/maps")?, sums: File::open("/proc/self/smaps_rollup")? })
    }

    /// In bytes: its share of private memory, and all of its shared memory that any process has filled.
    pub fn read(&self) -> io::Result<u64> {
        let private = super::memory::figure(&text_of(&self.sums)?, "Pss_Anon:").unwrap_or(0) << 10;
        let shared: u64 = text_of(&self.maps)?.lines().filter_map(shared_range).map(resident_bytes).sum();
        Ok(private + shared)
    }
}

fn text_of(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Shared memory shows as a file that has been deleted.
fn shared_range(line: &str) -> Option<(usize, usize)> {
    let mut fields = line.strip_suffix(" (deleted)")?.split(' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |digits| usize::from_str_radix(digits, 16).ok();
    address(start).zip(address(end)).filter(|_| fields.next().is_some_and(|access| access.ends_with('s')))
}

fn resident_bytes((start, end): (usize, usize)) -> u64 {
    let (page, mut flags) = (super::memory::page_size(), [0_u8; 4096]);
    let mut pages = 0;
    for address in (start..end).step_by(page * flags.len()) {
        let length = (end - address).min(page * flags.len());
        // SAFETY: it writes one byte for each page, and only looks at the range.
        if unsafe { libc::mincore(address as _, length, flags.as_mut_ptr().cast()) } == 0 {
            pages += flags[..length / page].iter().filter(|&flag| flag & 1 == 1).count();
        }
    }
    (pages * page) as u64
}

/// The inode and path of each, which an update on disk changes for the next process.
pub fn shared_objects() -> BTreeSet<String> {
    let maps = File::open("/proc/self/maps").and_then(|maps| text_of(&maps)).unwrap_or_default();
    let objects = maps.lines().filter(|line| line.contains(".so"));
    objects.map(|line| line.split_whitespace().skip(4).collect()).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::sys::memory::{AtomicU64, Shared};

    #[test]
    fn shared_memory_counts_as_far_as_anyone_has_filled_it() {
        const WORDS: usize = 4 << 20;
        let (ours, fd) = Shared::<[AtomicU64; WORDS]>::create().unwrap();
        let maps = text_of(&Footprint::open().unwrap().maps).unwrap();
        let range = maps.lines().filter_map(shared_range).find(|range| range.0 == ours.as_ptr().addr()).unwrap();
        assert_eq!(resident_bytes(range), 0);
        let theirs = Shared::<[AtomicU64; WORDS]>::map(fd).unwrap();
        theirs[WORDS / 4..].iter().step_by(512).for_each(|word| word.store(1, Relaxed));
        assert_eq!(resident_bytes(range), 24 << 20);
    }
}
