//! Which processes make up one job, and which of its ranks stands out.

use super::model::{OddRank, ProcessReport};
use std::collections::{BTreeMap, BTreeSet};

/// A figure stands out at this many times the median of the others.
const STANDS_OUT: f64 = 1.5;
const LEAST_EXCESS_BYTES: u64 = 16 << 20;

/// A folder may hold unrelated runs, and also one run per rank or node (`srun leakline run`).
pub struct Jobs {
    of_process: Vec<usize>,
    ranks: Vec<BTreeSet<u32>>,
}

impl Jobs {
    /// A run joins the job before it if it brings only new ranks.
    pub fn new(processes: &[ProcessReport]) -> Jobs {
        let mut runs: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, process) in processes.iter().enumerate() {
            runs.entry(&process.identity.run).or_default().push(index);
        }
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort();
        let mut jobs = Jobs { of_process: vec![0; processes.len()], ranks: Vec::new() };
        for run in runs {
            let ranks: BTreeSet<u32> = run.iter().filter_map(|&index| processes[index].identity.rank).collect();
            match jobs.ranks.last_mut() {
                Some(job) if !job.is_empty() && !ranks.is_empty() && job.is_disjoint(&ranks) => job.extend(ranks),
                _ => jobs.ranks.push(ranks),
            }
            run.iter().for_each(|&index| jobs.of_process[index] = jobs.ranks.len() - 1);
        }
        jobs
    }

    pub fn of(&self, process: usize) -> usize {
        self.of_process[process]
    }

    /// All the ranks of this process's job.
    pub fn ranks_beside(&self, process: usize) -> &BTreeSet<u32> {
        &self.ranks[self.of(process)]
    }
}

/// Each rank has its own device, so devices are compared as one space.
pub fn family(space: &str) -> &str {
    space.split(':').next().unwrap_or(space)
}

/// The key with the highest figure, that figure, and the median of the rest, if it is far above them.
pub fn standout<K: Copy + Ord>(figures: impl IntoIterator<Item = (K, u64)>) -> Option<(K, u64, u64)> {
    let mut figures: Vec<_> = figures.into_iter().map(|(key, figure)| (figure, key)).collect();
    figures.sort();
    let (highest, key) = figures.pop()?;
    let usual = figures.get(figures.len() / 2)?.0;
    (highest as f64 > STANDS_OUT * usual as f64).then_some((key, highest, usual))
}

/// The ranks whose peak is far above the others', largest excess first.
pub fn odd_peaks(processes: &[ProcessReport], jobs: &Jobs) -> Vec<OddRank> {
    let mut peaks: BTreeMap<(usize, &str), BTreeMap<u32, u64>> = BTreeMap::new();
    for (index, process) in processes.iter().enumerate() {
        let Some(rank) = process.identity.rank else { continue };
        for space in &process.spaces {
            let peak = peaks.entry((jobs.of(index), family(&space.name))).or_default().entry(rank).or_default();
            *peak = space.peak_bytes.max(*peak);
        }
    }
    let describe = |((_, space), peaks): ((usize, &str), BTreeMap<u32, u64>)| {
        let (rank, peak_bytes, usual_bytes) = standout(peaks)?;
        let odd = OddRank { rank, space: space.to_owned(), peak_bytes, usual_bytes };
        (peak_bytes - usual_bytes >= LEAST_EXCESS_BYTES).then_some(odd)
    };
    let mut odd: Vec<_> = peaks.into_iter().filter_map(describe).collect();
    odd.sort_by_key(|odd| std::cmp::Reverse(odd.peak_bytes - odd.usual_bytes));
    odd
}

/// `rank 3`, or `ranks 0-2, 5`.
pub fn listed(ranks: &[u32]) -> String {
    const SHOWN: usize = 6;
    let stretch = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let stretches: Vec<_> = ranks.chunk_by(|a, b| a.checked_add(1) == Some(*b)).take(SHOWN + 1).map(stretch).collect();
    let more = if stretches.len() > SHOWN { ", …" } else { "" };
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}{more}", stretches[..stretches.len().min(SHOWN)].join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_stretches() {
        assert_eq!(listed(&[3]), "rank 3");
        assert_eq!(listed(&[0, 1, 2, 5]), "ranks 0-2, 5");
        assert_eq!(listed(&[0, 2, 4, 6, 8, 10, 12]), "ranks 0, 2, 4, 6, 8, 10, …");
    }

    #[test]
    fn only_a_figure_far_above_the_rest_stands_out() {
        assert_eq!(standout([(0, 10), (1, 40), (2, 11), (3, 9)]), Some((1, 40, 10)));
        assert_eq!(standout([(0, 10), (1, 14)]), None);
        assert_eq!(standout([(0, 10)]), None);
    }
}
