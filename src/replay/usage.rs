//! Each stack's figures over a whole run, and the lives of single blocks.

use super::state::State;
use super::survey::Process;
use crate::growth::phases::{self, Phase};
use leakline_trace::blocks::{Block, BlockEvent};
use leakline_trace::{Account, Balance, Bytes, Nanos, Record};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Growth is measured from this far into the main loop, after what the first steps set up.
const WARM_UP_PART: u64 = 10;
const WARM_UP_STEPS: u64 = 3;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// When its space was at its highest.
    pub peak: Balance,
    pub end: Balance,
    /// All that it ever allocated.
    pub allocated: Balance,
    /// How far its floor rose over `Usages::grown_over`.
    pub grown: Bytes,
}

#[derive(Default)]
pub struct Usages {
    pub accounts: BTreeMap<Account, Usage>,
    pub grown_over: Option<(Nanos, Nanos)>,
}

fn is_warm(phase: &Phase, state: &State) -> bool {
    let warm = match phase.steps() {
        Some(steps) => (steps / WARM_UP_PART).max(WARM_UP_STEPS),
        None => phase.start.work.saturating_add(phase.end.work.saturating_sub(phase.start.work) / WARM_UP_PART),
    };
    phase.position(state) > warm
}

pub fn of(process: &Process) -> Usages {
    let phase = phases::of(process).into_iter().next();
    let (mut usages, mut state, mut warm) = (Usages::default(), State::default(), None::<State>);
    process.file.read(|record| {
        state.apply(&record);
        match (record, &phase) {
            (Record::Peak(peak), _) => {
                for (account, balance) in peak.rows {
                    usages.accounts.entry(account).or_default().peak = balance;
                }
            }
            (Record::Totals(totals), _) => {
                for total in totals {
                    let more = Balance { bytes: total.bytes, count: total.count, variance: 0 };
                    usages.accounts.entry(total.account).or_default().allocated.add(more);
                }
            }
            (Record::Checkpoint(_), Some(phase)) => match &warm {
                None => warm = is_warm(phase, &state).then(|| state.clone()),
                Some(warm) if state.checkpoints == phase.end.checkpoint => {
                    usages.grown_over = Some((warm.time, state.time));
                    for (&account, &(_, floor)) in &state.accounts {
                        let before = warm.accounts.get(&account).map_or(0, |&(_, floor)| floor);
                        usages.accounts.entry(account).or_default().grown = floor.saturating_sub(before);
                    }
                }
                Some(_) => {}
            },
            _ => {}
        }
    });
    for (account, (balance, _)) in state.accounts {
        usages.accounts.entry(account).or_default().end = balance;
    }
    usages
}

/// Visits each block that was written singly, with the time at which it was freed, if it was.
pub fn each_block(process: &Process, mut visit: impl FnMut(Block, Option<Nanos>)) {
    let mut live = FxHashMap::default();
    process.file.read(|record| {
        let Record::Blocks(packed) = record else { return };
        for event in packed.events() {
            let (ended, time) = match event {
                BlockEvent::Alloc(block) => (live.insert((block.account.pool, block.address), block), block.time),
                BlockEvent::Free { time, pool, address } => (live.remove(&(pool, address)), time),
            };
            if let Some(block) = ended {
                visit(block, Some(time));
            }
        }
    });
    let mut rest: Vec<Block> = live.into_values().collect();
    rest.sort_by_key(|block| (block.time, block.address));
    rest.into_iter().for_each(|block| visit(block, None));
}
