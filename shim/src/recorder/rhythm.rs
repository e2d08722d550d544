//! Counts the turns of a loop whose allocations all come from one statement, by how they repeat.
//! That statement may be a whole TorchScript model, which makes the same size many times a call.

/// What an allocation looks like.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Signature {
    pub tensor: bool,
    pub stack: u32,
    pub size: u64,
}

/// From this many turns the statement counts as a loop.
const ESTABLISHED: u32 = 16;
/// So many gaps, all alike, are turns and not parts of one.
const SETTLED: u32 = 64;

pub enum Beat {
    None,
    /// `withdrawn` earlier turns have proved to be parts of this one.
    Turn {
        withdrawn: u32,
        established: bool,
    },
    /// The allocations follow no pattern, so nothing can be counted.
    Uneven,
}

#[derive(Clone, Copy, Default)]
pub struct Rhythm {
    /// An allocation that is expected to recur. It is given up if it stays away for ever longer spells.
    anchor: Signature,
    patience: u32,
    /// Allocations since the anchor last came, and the most there have been. The longest gap marks a turn.
    gap: u32,
    longest_gap: u32,
    turns: u32,
    /// The allocations of this turn and of the last, and how often the two have differed.
    length: u32,
    last_length: u32,
    uneven: u32,
}

impl Rhythm {
    pub fn new(anchor: Signature) -> Rhythm {
        Rhythm { anchor, patience: 8, ..Rhythm::default() }
    }

    /// The turns so far, once they are many and alike.
    pub fn established_turns(&self) -> u32 {
        if self.turns >= ESTABLISHED && !self.is_uneven() { self.turns } else { 0 }
    }

    fn is_uneven(&self) -> bool {
        self.uneven > self.turns / 4
    }

    pub fn observe(&mut self, signature: Signature) -> Beat {
        let same_kind = u32::from(signature.tensor == self.anchor.tensor);
        self.length = self.length.saturating_add(same_kind);
        if signature != self.anchor {
            self.gap += same_kind;
            if self.gap > self.patience || (signature.tensor && !self.anchor.tensor) {
                (self.anchor, self.gap, self.longest_gap) = (signature, 0, 0);
                self.patience = self.patience.saturating_mul(2);
            }
            return Beat::None;
        }
        let gap = std::mem::take(&mut self.gap);
        let mut withdrawn = 0;
        if gap > self.longest_gap && self.turns < SETTLED {
            if gap > 2 * self.longest_gap + 8 {
                (withdrawn, self.uneven) = (std::mem::take(&mut self.turns), 0);
            }
            self.longest_gap = gap;
        }
        // One slow turn must not silence the rest, so a gap that is too short gives way in the end.
        if gap < self.longest_gap - self.longest_gap / 8 {
            if self.length / 4 <= self.last_length.max(self.longest_gap).saturating_mul(2) {
                return Beat::None;
            }
            self.longest_gap = gap;
        }
        let length = std::mem::take(&mut self.length);
        self.uneven = self.uneven.saturating_add((std::mem::replace(&mut self.last_length, length) != length).into());
        self.turns = self.turns.saturating_add(1);
        if self.turns >= ESTABLISHED && self.is_uneven() {
            return Beat::Uneven;
        }
        Beat::Turn { withdrawn, established: self.turns >= ESTABLISHED }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(sizes: impl IntoIterator<Item = u64>) -> u32 {
        let mut signatures = sizes.into_iter().map(|size| Signature { tensor: true, stack: 1, size });
        let mut rhythm = Rhythm::new(signatures.next().unwrap());
        signatures.fold(0, |count, signature| match rhythm.observe(signature) {
            Beat::None => count,
            Beat::Turn { withdrawn, .. } => count.saturating_sub(withdrawn) + 1,
            Beat::Uneven => 0,
        })
    }

    #[test]
    fn a_short_pattern_turns_each_time_it_comes_back() {
        assert_eq!(turns([7].repeat(100)), 99);
        assert_eq!(turns([7, 8, 9].repeat(100)), 99);
        assert!((99..=100).contains(&turns([7, 7, 8, 9].repeat(100))));
    }

    #[test]
    fn a_model_that_reuses_sizes_turns_once_a_call() {
        let stages = [(1, 2), (2, 6), (3, 30), (4, 90), (5, 20), (6, 1)];
        let call: Vec<u64> = stages
            .iter()
            .flat_map(|&(stage, layers)| (0..layers).map(move |layer| stage * 10 + layer * layer % 5))
            .collect();
        assert!((27..=30).contains(&turns(call.repeat(30))), "{}", turns(call.repeat(30)));
    }

    #[test]
    fn one_long_turn_costs_few_others() {
        let sizes = [[7].repeat(3), (100..106).collect(), [7].repeat(1000)].concat();
        assert!(turns(sizes) > 940);
    }

    #[test]
    fn sizes_without_a_pattern_count_nothing() {
        assert_eq!(
            turns((0..20_000u64).map(|index| index.wrapping_mul(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61)),
            0
        );
    }
}
