//! Finds a cycle in the latest allocations and frees of tensors.

use crate::capture::cycle::{Action, Move, with_move};
use crate::recorder::accounts::AccountId;
use crate::recorder::recent::Change;
use leakline_trace::{Account, StackId};
use rustc_hash::FxHashMap;

/// A cycle must have gone on for this many events before it is worth offering.
const LEAST_REPEATED: usize = 512;
/// How many moves `with_move` has in view.
const CUE_MOVES: usize = 64;

pub struct Found {
    pub moves: Vec<Move>,
    /// Of each move.
    pub accounts: Vec<AccountId>,
    pub cue: u64,
}

/// The longest ending of `changes` that is one sequence twice or more: that sequence's length, and the ending's.
/// This is the failure function of Knuth, Morris and Pratt, from the back.
fn period(changes: &[Change]) -> Option<(usize, usize)> {
    let back = |index: usize| &changes[changes.len() - 1 - index];
    let (mut borders, mut border, mut found) = (vec![0u32; changes.len()], 0, None);
    for index in 1..changes.len() {
        while border > 0 && back(index) != back(border) {
            border = borders[border - 1] as usize;
        }
        border += usize::from(back(index) == back(border));
        borders[index] = border as u32;
        if 2 * border > index {
            found = Some((index + 1 - border, index + 1));
        }
    }
    found
}

/// Where in a turn the hooks can best tell their place: after the moves that look like the fewest others.
fn start_and_cue(turn: &[Move]) -> Option<(usize, u64)> {
    let hash = |hash: &mut u64, own: &Move| {
        *hash = match own.action {
            Action::Free(_) => with_move(*hash, StackId::NONE, 0),
            Action::Make | Action::Keep => with_move(*hash, own.stack, own.size),
        };
        Some(*hash)
    };
    let cues = Vec::from_iter(turn.iter().cycle().scan(0, hash).skip(CUE_MOVES).take(turn.len()));
    let mut alike = FxHashMap::<u64, u32>::default();
    cues.iter().for_each(|&cue| *alike.entry(cue).or_default() += 1);
    let (index, &cue) = cues.iter().enumerate().min_by_key(|(_, cue)| alike[cue])?;
    Some(((index + CUE_MOVES + 1) % turn.len(), cue))
}

pub fn find(changes: &[Change], account: impl Fn(AccountId) -> Account) -> Option<Found> {
    let (period, repeated) = period(changes).filter(|&(_, repeated)| repeated >= LEAST_REPEATED)?;
    let turn = &changes[changes.len() - period..];
    // A move has room for one address, so the cycle must be longer than any tensor lives.
    let longest_life = turn.iter().filter_map(|change| change.life()).max()?;
    let length = Some((longest_life + 1).next_multiple_of(period)).filter(|&length| length <= repeated)?;
    let unpaired = |change: &Change| {
        let Account { stack, pool } = account(change.account);
        let (action, (thread, precision)) = (change.life().map_or(Action::Keep, |_| Action::Free(0)), change.maker());
        Move { action, pool, stack, size: change.bytes.unsigned_abs(), thread, precision }
    };
    let (start, cue) = start_and_cue(&Vec::from_iter(turn.iter().map(unpaired)))?;
    let changes = Vec::from_iter(turn.iter().cycle().skip(start).take(length));
    let mut moves = Vec::from_iter(changes.iter().copied().map(unpaired));
    for (index, change) in changes.iter().enumerate() {
        let Some(life) = change.life() else { continue };
        let made = (index + length - life) % length;
        if moves[made].action != Action::Keep
            || (changes[made].account, -changes[made].bytes) != (change.account, change.bytes)
        {
            return None;
        }
        moves[made].action = Action::Make;
        moves[index] = Move { action: Action::Free(u16::try_from(made).ok()?), ..moves[made] };
    }
    Some(Found { moves, accounts: changes.iter().map(|change| change.account).collect(), cue })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::event::Precision;
    use leakline_trace::Pool;

    fn made(account: AccountId) -> Change {
        Change::made(account, 64, 1, Precision::EXACT)
    }

    fn found(turn: &[Change], turns: usize) -> Option<Found> {
        let changes = [vec![made(99); 10], turn.repeat(turns)].concat();
        find(&changes, |id| Account { stack: StackId(id), pool: Pool::CpuTensor })
    }

    #[test]
    fn a_tensor_that_outlives_its_step_makes_the_cycle_two_steps_long() {
        let cycle = found(&[made(1), Change::freed(1, 64, 3)], 400).unwrap();
        assert_eq!(cycle.moves.len(), 4);
        for (index, own) in cycle.moves.iter().enumerate() {
            assert!(own.action == Action::Make || own.action == Action::Free(((index + 1) % 4) as u16));
        }
    }

    #[test]
    fn a_tensor_that_is_never_freed_is_not_left_out() {
        let cycle = found(&[made(1), made(2), Change::freed(1, 64, 2)], 400).unwrap();
        let kept = cycle.moves.iter().filter(|own| own.action == Action::Keep);
        assert_eq!(Vec::from_iter(kept.map(|own| own.stack.0)), [2]);
    }

    #[test]
    fn a_loop_of_like_layers_is_not_taken_for_the_step() {
        let step = [[made(1), Change::freed(1, 64, 1)].repeat(300), vec![made(2), Change::freed(2, 64, 1)]].concat();
        let step = [&step[400..], &step[..400]].concat();
        assert_eq!(found(&step, 3).unwrap().moves.len(), 602);
    }

    #[test]
    fn frees_of_tensors_from_before_the_loop_make_no_cycle() {
        assert!(found(&[made(1), Change::freed(2, 64, 1)], 400).is_none());
        assert!(found(&[made(1), Change::freed(1, 64, 100_001)], 400).is_none());
    }
}
