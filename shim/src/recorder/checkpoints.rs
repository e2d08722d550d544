//! When checkpoints are taken, and what is written between them.

use super::ledger::MOST_SORTED;
use super::loops::Turn;
use super::{Recorder, channel};
use crate::capture::{sampler, stack};
use crate::sys::clock::{MILLISECOND, SECOND};
use leakline_trace::{Account, Checkpoint, Ending, HostGauge, Nanos, Reason, Record, StackId, Total};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// How long a checkpoint that is due by time waits for the loop to come round, and at most what part of the run.
const WAIT_FOR_TURN: Nanos = 2 * SECOND;
const WAIT_PART: u64 = 16;
const SUMMARY_EVERY: Nanos = 60 * SECOND;
/// Marks before this many always come with every live block.
const COMPLETE_MARKS: u64 = 8;
/// Stacks of short-lived blocks that one summary may define. More would spend what checkpoints need.
const MAX_NEW_IN_TOTALS: usize = 2048;

/// How much a mark records.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Complete,
    Affordable,
}

#[derive(Default)]
pub struct Schedule {
    count: u64,
    marks: u64,
    last: Nanos,
    last_turn: Option<Nanos>,
    events_at_last: u64,
    next_step: u64,
    /// Time alone calls for a checkpoint.
    wanted: bool,
    /// An exec was announced; if the process is still here afterwards, it failed.
    paused_until: Option<Nanos>,
    /// The last checkpoint has been written.
    pub closed: bool,
    next_reveal: Nanos,
    reveal_age: Nanos,
    next_summary: Nanos,
    lost: u64,
    tail_is_current: Option<(u64, u64)>,
}

impl Recorder {
    /// Checkpoints thin out geometrically, by turns and by work, so any stretch of a run has its share.
    #[inline(always)]
    pub(super) fn consider_checkpoint(&mut self, turn: Turn) {
        let schedule = &mut self.schedule;
        if turn != Turn::None {
            schedule.last_turn = Some(self.time);
            self.journal.budget.notice_loops(self.loops.found);
        }
        let due = turn == Turn::Due
            || turn == Turn::Aligned && schedule.wanted
            || self.events - schedule.events_at_last > 1 + self.events / 48;
        // Surges are few, so they need no allowance: a leak that begins late must not fall between two checkpoints.
        let surged = self.ledger.accounts.has_surged && !self.journal.budget.is_squeezed();
        if due && self.journal.budget.has(0.0) || surged {
            self.checkpoint(Reason::Tick, false);
        }
    }

    pub(super) fn at_step(&mut self) {
        self.schedule.last_turn = Some(self.time);
        if (self.steps >= self.schedule.next_step || self.schedule.wanted) && self.journal.budget.has(0.0) {
            self.schedule.next_step = self.steps + (self.steps / 64).max(1);
            self.checkpoint(Reason::Tick, false);
        }
    }

    fn describe(&self, reason: Reason, complete: bool) -> Checkpoint {
        let (rows, levels) = self.ledger.accounts.changes();
        Checkpoint {
            time: self.time,
            reason,
            complete,
            steps: self.steps,
            work: self.work,
            sample_bytes: 1 << sampler::INTERVAL.load(Relaxed),
            rows,
            levels,
            turns: self.loops.changes(),
        }
    }

    fn describe_deaths(&self) -> Option<Record> {
        let deaths = self.ledger.deaths.list(self.time, &self.ledger.accounts);
        (!deaths.is_empty() || self.schedule.count == 0).then_some(Record::Deaths(deaths))
    }

    #[inline(never)]
    fn checkpoint(&mut self, reason: Reason, reveal: bool) {
        if reveal && self.ledger.hidden > 0 {
            self.ledger.reveal(Nanos::MAX, usize::MAX, &mut self.journal);
        }
        self.journal.pack_blocks();
        let complete = self.ledger.hidden == 0 && !self.journal.dropped_blocks;
        let checkpoint = self.describe(reason, complete);
        self.attention.checkpoint(&checkpoint, self.loops.found > 0);
        self.write_lengths(self.schedule.closed && checkpoint.reason == Reason::Tick);
        let crests = self.ledger.accounts.take_crests();
        if !crests.is_empty() && !self.journal.budget.is_squeezed() {
            self.attention.crests(&crests, self.time, self.loops.found > 0);
            self.journal.write(&Record::Crests(crests));
        }
        self.describe_deaths().inspect(|deaths| self.journal.write(deaths));
        self.journal.write(&Record::Checkpoint(checkpoint));
        self.ledger.accounts.commit();
        self.ledger.deaths.commit(self.time);
        self.loops.commit();
        let schedule = &mut self.schedule;
        (schedule.count, schedule.last, schedule.events_at_last) = (schedule.count + 1, self.time, self.events);
        schedule.wanted = false;
    }

    pub fn has_concluded(&self) -> bool {
        self.schedule.closed
    }

    /// Counts a mark, and says how much of it is to be written.
    pub fn admit_mark(&mut self) -> Option<Detail> {
        self.schedule.marks += 1;
        match self.schedule.marks <= COMPLETE_MARKS {
            _ if self.schedule.closed => None,
            true => Some(Detail::Complete),
            false => (!self.journal.budget.is_squeezed()).then_some(Detail::Affordable),
        }
    }

    pub fn mark(&mut self, name: &str, detail: Detail, gauge: Option<HostGauge>) {
        self.check_libraries(detail == Detail::Complete);
        self.ledger.measure_reservations(self.time, detail == Detail::Complete);
        self.write_gauge(gauge);
        self.checkpoint(Reason::Mark(name.to_owned()), detail == Detail::Complete || self.journal.budget.has(0.75));
    }

    /// Brings the file up to date, so that it needs no tail.
    pub fn catch_up(&mut self) {
        if !self.schedule.closed {
            self.checkpoint(Reason::Tick, false);
            self.summarise();
        }
    }

    /// Writes the last checkpoint and all that goes with it.
    pub fn conclude(&mut self, reason: Reason, gauge: Option<HostGauge>) {
        if self.schedule.closed {
            return;
        }
        self.check_libraries(true);
        self.schedule.closed = true;
        self.write_census();
        self.ledger.measure_reservations(self.time, true);
        self.write_gauge(gauge);
        self.checkpoint(reason, true);
        self.summarise();
    }

    pub fn end(&mut self, ending: Ending, gauge: Option<HostGauge>) {
        let was_closed = self.schedule.closed;
        self.conclude(Reason::Tick, gauge);
        if ending == Ending::Exec {
            (self.schedule.closed, self.schedule.paused_until) = (was_closed, Some(self.time + 200 * MILLISECOND));
        }
        self.report_losses();
        self.journal.write(&Record::End { time: self.time, ending });
    }

    fn summarise(&mut self) {
        for peak in self.ledger.accounts.peaks(true) {
            self.journal.write(&Record::Peak(peak));
        }
        let mut highs = self.ledger.accounts.take_highs();
        highs.sort_by_key(|&(_, high)| std::cmp::Reverse(high));
        highs.truncate(MAX_NEW_IN_TOTALS);
        if !highs.is_empty() && self.journal.budget.fits(highs.len() * 64) {
            self.journal.write(&Record::Highs(highs));
        }
        // A native stack that only ever made short-lived blocks is not worth its frames: its Python line gets them.
        let mut totals = BTreeMap::<Account, (u64, u64)>::new();
        let mut largest_first = self.ledger.accounts.take_totals();
        largest_first.sort_by_key(|total| std::cmp::Reverse(total.bytes));
        let mut room = MAX_NEW_IN_TOTALS;
        for Total { mut account, count, bytes } in largest_first {
            if !self.journal.is_defined(account.stack) {
                account.stack = stack::table::TABLE.lock().python_part(account.stack);
            }
            if !self.journal.is_defined(account.stack) && !totals.contains_key(&account) {
                account.stack = if room > 0 || self.journal.writes_every_block { account.stack } else { StackId::NONE };
                room = room.saturating_sub(1);
            }
            let total = totals.entry(account).or_default();
            *total = (total.0 + count, total.1.saturating_add(bytes));
        }
        if self.journal.budget.fits(totals.len() * 64) {
            let totals = totals.into_iter().map(|(account, (count, bytes))| Total { account, count, bytes });
            self.journal.write(&Record::Totals(totals.collect()));
        }
    }

    fn report_losses(&mut self) {
        let lost = channel::LOST.load(Relaxed);
        if std::mem::replace(&mut self.schedule.lost, lost) != lost {
            self.journal.write(&Record::Lost(lost));
        }
    }

    /// False once the recording has concluded, and while an exec is under way.
    pub fn needs_housekeeping(&self) -> bool {
        !self.schedule.closed && self.schedule.paused_until.is_none_or(|until| self.time >= until)
    }

    /// The work of each flush. Returns the records of a new tail, if the file will lack the newest state.
    pub fn housekeeping(&mut self, gauge: Option<HostGauge>) -> Option<Vec<Record>> {
        self.check_libraries(false);
        let now = self.time;
        self.journal.budget.refill(now);
        self.report_losses();
        self.write_gauge(gauge.filter(|_| !self.journal.budget.is_squeezed()));
        self.reveal_lasting_blocks();
        if now >= self.schedule.next_summary && self.journal.budget.has(0.25) {
            self.schedule.next_summary = now + now.clamp(SECOND, SUMMARY_EVERY);
            self.summarise();
        }
        // With nothing new, a checkpoint now and then still lets gauges and floors move on.
        let schedule = &mut self.schedule;
        let changed = self.events != schedule.events_at_last || self.ledger.accounts.has_changes();
        let stale = now - schedule.last > (now / 32).clamp(200 * MILLISECOND, 10 * SECOND);
        schedule.wanted = (changed || stale) && self.journal.budget.has(0.5);
        let wait = (now / WAIT_PART).min(WAIT_FOR_TURN);
        let looping = schedule.last_turn.is_some_and(|turn| now < turn.min(schedule.last) + wait);
        if schedule.paused_until.take().is_some() || schedule.wanted && !looping && !self.censuses.is_under_way {
            self.checkpoint(Reason::Tick, false);
        }
        self.journal.pack_blocks();
        self.tail(changed, gauge.map(Record::Host))
    }

    fn tail(&mut self, changed: bool, gauge: Option<Record>) -> Option<Vec<Record>> {
        let state = Some((self.schedule.count, self.events));
        if std::mem::replace(&mut self.schedule.tail_is_current, state) == state && !changed {
            return None;
        }
        let mut records = self.censuses.unwritten.clone();
        records.extend(gauge.filter(|_| self.journal.budget.is_squeezed()));
        records.extend(self.describe_deaths());
        records.push(Record::Checkpoint(self.describe(Reason::Tick, false)));
        records.extend(self.ledger.accounts.peaks(false).into_iter().map(Record::Peak));
        records.iter().for_each(|record| self.journal.prepare_for(record));
        Some(records)
    }

    /// What counts as lasting grows longer whenever writing such blocks would outrun the budget.
    fn reveal_lasting_blocks(&mut self) {
        let schedule = &mut self.schedule;
        if self.time < schedule.next_reveal || self.ledger.hidden == 0 {
            return;
        }
        let affordable = self.journal.budget.has(0.4);
        schedule.reveal_age =
            if affordable { schedule.reveal_age } else { schedule.reveal_age * 2 }.clamp(SECOND, self.time.max(SECOND));
        schedule.next_reveal = self.time + (schedule.reveal_age / 2).max(self.ledger.len() as u64 * 2000);
        if let Some(cutoff) = self.time.checked_sub(schedule.reveal_age).filter(|_| affordable) {
            self.ledger.reveal(cutoff, MOST_SORTED, &mut self.journal);
        }
    }
}
