//! A set of hardware threads, in the kernel's notations and as a scheduler affinity.

use std::fmt;

use nix::errno::Errno;
use nix::libc::{self, c_ulong};
use nix::unistd::Pid;

/// The most CPUs that Linux can be built for. The C library's `cpu_set_t` stops at 1,024.
const MOST_THREADS: u32 = 8192;
pub(crate) const MASK_WORDS: usize = (MOST_THREADS / c_ulong::BITS) as usize;

/// Hardware threads, by the kernel's numbers. It is displayed as the kernel lists them: `0-3,8`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct CpuSet {
    /// Ascending.
    #[prost(uint32, repeated, tag = "1")]
    threads: Vec<u32>,
}

impl CpuSet {
    pub fn parse(list: &str) -> Option<Self> {
        let ranges = list.split(',').filter(|range| !range.is_empty()).map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some(first.parse().ok()?..=last.parse().ok().filter(|last| *last < MOST_THREADS)?)
        });
        Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.threads.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn contains(&self, thread: u32) -> bool {
        self.threads.binary_search(&thread).is_ok()
    }

    pub(crate) fn intersects(&self, other: &Self) -> bool {
        self.iter().any(|thread| other.contains(thread))
    }

    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|thread| other.contains(thread))
    }

    /// A hexadecimal mask without a prefix, with room for at least `width` threads.
    pub(crate) fn mask(&self, width: u32) -> String {
        let width = width.max(self.threads.last().map_or(1, |last| last + 1));
        let digit = |place: u32| (0..4).map(|bit| u32::from(self.contains(place * 4 + bit)) << bit).sum::<u32>();
        (0..width.div_ceil(4)).rev().filter_map(|place| char::from_digit(digit(place), 16)).collect()
    }

    pub(crate) fn from_words(words: &[c_ulong]) -> Self {
        let is_set = |thread: &u32| words[(thread / c_ulong::BITS) as usize] >> (thread % c_ulong::BITS) & 1 == 1;
        (0..words.len() as u32 * c_ulong::BITS).filter(is_set).collect()
    }

    /// Where a thread may run. Zero is the caller.
    pub fn affinity_of(thread: Pid) -> nix::Result<Self> {
        let mut words: [c_ulong; MASK_WORDS] = [0; _];
        // SAFETY: the size is that of the buffer, and a `cpu_set_t` of any size is an array of such words.
        Errno::result(unsafe {
            libc::sched_getaffinity(thread.as_raw(), size_of_val(&words), words.as_mut_ptr().cast())
        })?;
        Ok(Self::from_words(&words))
    }

    pub(crate) fn set_as_affinity_of(&self, thread: Pid) -> nix::Result<()> {
        let mut words: [c_ulong; MASK_WORDS] = [0; _];
        for thread in self.iter().filter(|thread| *thread < MOST_THREADS) {
            words[(thread / c_ulong::BITS) as usize] |= 1 << (thread % c_ulong::BITS);
        }
        // SAFETY: as above.
        Errno::result(unsafe { libc::sched_setaffinity(thread.as_raw(), size_of_val(&words), words.as_ptr().cast()) })?;
        Ok(())
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<T: IntoIterator<Item = u32>>(threads: T) -> Self {
        let mut threads = Vec::from_iter(threads);
        threads.sort_unstable();
        threads.dedup();
        Self { threads }
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.threads.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        });
        f.pad(&Vec::from_iter(ranges).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_the_kernels_notations() {
        let set = CpuSet::parse("8,0-3,65").unwrap();
        assert_eq!(set.to_string(), "0-3,8,65");
        assert_eq!(set.mask(0), "2000000000000010f");
        assert_eq!(CpuSet::parse("1").unwrap().mask(14), "0002");
        assert_eq!(CpuSet::from_words(&[0b101, 1]), CpuSet::from_iter([0, 2, c_ulong::BITS]));
        assert_eq!((CpuSet::parse(""), CpuSet::parse("0-x")), (Some(CpuSet::default()), None));
    }
}
