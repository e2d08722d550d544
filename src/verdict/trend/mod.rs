//! The second half of the test: do the survivors' births keep coming, without slowing to a stop? It is pure
//! arithmetic, and knows nothing of lines, loops or which sizes matter.

use super::cohorts::{Amount, Cohort, levels};
use super::survivors::{Birth, Series, Survivors};
use crate::replay::clock::Tick;

/// Two bursts of births may be a coincidence. This many are a pattern if their sizes and gaps are alike, and more
/// always are.
const LEAST_BURSTS: usize = 3;
/// Late births that are small beside a warm-up count as growth of their own once there are this many.
pub const LEAST_IN_A_TAIL: usize = 8;
/// Sizes or gaps within this factor of one another are alike.
const ALIKE: f64 = 2.5;
/// The next birth is overdue after this many times the longest gap so far. Growth has stopped after twice that, or as
/// soon as a birth is overdue if the gaps were all alike.
const PATIENCE: f64 = 1.5;
/// A time below this share of the stretch is negligible: it is no pause, and births within it are one burst.
const MOMENT: f64 = 0.025;
/// After a single jump, the run must go on for this share of its length to show that the jump does not repeat.
const AFTER_A_JUMP: f64 = 0.1;
/// Steady growth makes half of its bytes in its second half, and a square root 29%. Below this share it has slowed.
const LEAST_LATE_SHARE: f64 = 0.2;
/// Compares what the second half of a run adds with what the quarter before it added. The ratio is 2 for steady growth,
/// 1.41 for a square root and 1 for a logarithm. Below this, growth cannot be told from a cache that is filling up.
const DOUBLING_ADDS: f64 = 1.25;
/// The last part of a run, its *tail*, grows steadily if its second half gains this much of what its first half did.
const LEVEL: f64 = 0.7;
/// Standard deviations by which growth must stand out from chance.
const SIGNIFICANCE: f64 = 3.0;
/// The samples that it takes to stand out by that much, with a margin for luck.
pub const SAMPLES_TO_SHOW: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trend {
    Continues(Pace),
    /// `bytes` is the growth in question.
    Unsure {
        doubt: Doubt,
        bytes: f64,
    },
    /// It stopped for long enough, has all but stopped, or never grew.
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// The growth from one tick to another, by which a rate is measured.
    pub between: (Tick, Tick),
    pub gained: Amount,
    /// The first birth of the continuing growth, and how many bursts its births came in.
    since: Tick,
    pub bursts: usize,
    /// Earlier than `since` where a warm-up hid the first of them.
    pub began: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// It grew only so many times, the last too near the end.
    FewBirths(usize),
    /// It grew by about as much a few times, and the next is not yet due.
    NotDueYet(usize),
    /// The next birth is overdue, but not by much.
    Paused,
    Slowing,
    /// It rises and falls, but ends above every earlier high.
    NewHigh,
    /// It rises and falls. Each fall leaves something behind, but the run is too short to be sure of that.
    LeftBehind,
    /// It came within one call, with no sign that the call is made again.
    OneCall,
}

impl Trend {
    pub fn pace(self) -> Option<Pace> {
        if let Trend::Continues(pace) = self { Some(pace) } else { None }
    }

    /// How much a doubt weighs. Growth that has shown some rhythm counts eight times as much as a single jump.
    pub fn gravity(self) -> f64 {
        match self {
            Trend::Unsure { doubt, bytes } => bytes * if doubt.is_of_a_rhythm() { 8.0 } else { 1.0 },
            Trend::Continues(_) | Trend::Stopped => 0.0,
        }
    }
}

impl Doubt {
    pub fn is_of_a_rhythm(self) -> bool {
        matches!(self, Doubt::NotDueYet(_) | Doubt::Paused | Doubt::Slowing | Doubt::LeftBehind)
    }
}

pub fn of(series: &Series, survivors: &Survivors) -> Trend {
    let (births, now) = (&survivors.births[..], series.clock[survivors.end]);
    // The time since the last old birth is no pause if young survivors fill it, as they may be leaked too. They can
    // fill only about as long as the old ones would need to add as many bytes.
    let may_last = |old: Rhythm| 4.0 * survivors.too_young.bytes * old.span() / bytes(&births[1..]).max(1.0);
    let old = Rhythm::of(births, now, series.length());
    let old = old.map(|old| Rhythm { end: now - survivors.young.min(may_last(old)), ..old });
    let (climbed, fell) = (survivors.too_young.bytes, most_at_once(&survivors.freed, survivors.end));
    let is_new_high =
        climbed - survivors.newest.bytes > fell * 1.25 + SIGNIFICANCE * survivors.too_young.variance.sqrt();
    match old.map_or(Trend::Stopped, Rhythm::of_any_part) {
        Trend::Continues(pace) => unless_noise(pace, series, survivors),
        Trend::Stopped if is_new_high => Trend::Unsure { doubt: Doubt::NewHigh, bytes: climbed - fell },
        trend => trend,
    }
}

fn most_at_once(cohorts: &[Cohort], end: Tick) -> f64 {
    levels(cohorts, end).into_iter().fold(0.0, f64::max)
}

/// Rejects growth that could be chance. The survivors' births must span a long time compared with the lives of the
/// freed blocks. A floor that only wanders up and down also leaves survivors, so it needs a far longer span. Either
/// passes if it gained much more than random rises and falls of that size would. A *tooth* is one rise and fall.
fn unless_noise(pace: Pace, series: &Series, survivors: &Survivors) -> Trend {
    let span = series.clock[survivors.end] - survivors.young - series.clock[pace.since];
    let gained = bytes(&survivors.births[survivors.births.partition_point(|birth| birth.tick < pace.since)..]);
    let mut falls = vec![0.0; survivors.end + 1];
    survivors.freed.iter().for_each(|cohort| falls[cohort.died] += cohort.amount.bytes);
    let wander = (2.0 * falls.iter().map(|fall| fall * fall).sum::<f64>()).sqrt();
    let tooth = most_at_once(&survivors.freed, survivors.end);
    let (is_above_falls, climbed) = (gained > tooth, gained + survivors.too_young.bytes);
    // After several rises and falls, one more rise may just be a larger one whose fall has not come yet.
    let [before, during] = [&falls[..=pace.since], &falls[pace.since + 1..]].map(|falls| falls.iter().sum::<f64>());
    if before > 2.0 * tooth && during < tooth / 2.0 && climbed < 4.0 * tooth {
        return Trend::Unsure { doubt: Doubt::NewHigh, bytes: (climbed - tooth).max(0.0) };
    }
    let longest_life = largest(survivors.freed.iter().map(|freed| series.clock[freed.died] - series.clock[freed.born]));
    let is_long = match series.has_births {
        true => span >= survivors.young / 2.0,
        false => span >= longest_life * 4.0 && (is_above_falls || pace.bursts > LEAST_BURSTS + 1),
    };
    if is_long || gained > SIGNIFICANCE * wander {
        Trend::Continues(pace)
    } else if series.has_births || is_above_falls {
        Trend::Unsure { doubt: Doubt::LeftBehind, bytes: gained }
    } else {
        Trend::Stopped
    }
}

fn bytes(births: &[Birth]) -> f64 {
    births.iter().map(|birth| birth.amount.bytes).sum()
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

fn are_alike(values: &[f64]) -> bool {
    let most = largest(values.iter().copied());
    values.iter().all(|value| value * ALIKE >= most)
}

/// The median of their bytes. There must be at least one birth.
fn median(births: &[Birth]) -> f64 {
    let mut sizes = Vec::from_iter(births.iter().map(|birth| birth.amount.bytes));
    *sizes.select_nth_unstable_by(births.len() / 2, f64::total_cmp).1
}

/// Cuts each birth down to four times the median, so that neither a jump nor one heavy sample outweighs the rest.
fn without_outliers(births: &[Birth]) -> Vec<Birth> {
    let most = 4.0 * median(births);
    let cut = |birth: &Birth| {
        let (amount, share) = (birth.amount, (most / birth.amount.bytes).min(1.0));
        Birth { amount: Amount { variance: amount.variance * share * share, ..amount.times(share) }, ..*birth }
    };
    births.iter().map(cut).collect()
}

/// Whether there are too many samples among these births for chance.
fn stand_out(births: &[Birth]) -> bool {
    let sum: Amount = without_outliers(births).iter().map(|birth| birth.amount).sum();
    sum.bytes >= SIGNIFICANCE * sum.variance.sqrt()
}

/// One or more births. `first` and `last` are their times, and `end` is when the observation ended.
#[derive(Clone, Copy)]
struct Rhythm<'a> {
    births: &'a [Birth],
    first: f64,
    last: f64,
    end: f64,
    /// Of the stretch that they lie in.
    length: f64,
}

impl<'a> Rhythm<'a> {
    fn of(births: &'a [Birth], end: f64, length: f64) -> Option<Rhythm<'a>> {
        Some(Rhythm { births, first: births.first()?.at, last: births.last()?.at, end, length })
    }

    fn after(self, moment: f64) -> &'a [Birth] {
        &self.births[self.births.partition_point(|birth| birth.at <= moment)..]
    }

    fn span(self) -> f64 {
        self.last - self.first
    }

    /// The bytes born between two moments, with each birth spread over the gap before it.
    fn gain(self, from: f64, to: f64) -> f64 {
        let part = |pair: &[Birth]| {
            let inside = pair[1].at.min(to) - pair[0].at.max(from);
            if inside > 0.0 { pair[1].amount.bytes * inside / (pair[1].at - pair[0].at) } else { 0.0 }
        };
        let first = self.births.partition_point(|birth| birth.at <= from).saturating_sub(1);
        self.births[first..].windows(2).take_while(|pair| pair[0].at < to).map(part).sum()
    }

    /// What one quarter of the span gained, counting from 0.
    fn quarter(self, number: u8) -> f64 {
        let start = self.first + self.span() * f64::from(number) / 4.0;
        self.gain(start, start + self.span() / 4.0)
    }

    /// Births that come close together, between gaps that are far longer.
    fn bursts(self) -> Vec<&'a [Birth]> {
        let longest = largest(self.births.windows(2).map(|pair| pair[1].at - pair[0].at));
        let close = match self.span() {
            span if span <= self.length * MOMENT => f64::INFINITY,
            span if longest > span / 10.0 => longest / 4.0,
            _ => 0.0,
        };
        self.births.chunk_by(|a, b| b.at - a.at <= close).collect()
    }

    /// Growth may have begun after a lull, or go on beneath a warm-up that was far larger.
    fn of_any_part(self) -> Trend {
        // Tiny births are left out: a stray page does not show that births of megabytes keep coming.
        let least = median(self.births) / 50.0;
        let sizeable = Vec::from_iter(self.births.iter().copied().filter(|birth| birth.amount.bytes >= least));
        let whole = Rhythm::of(&sizeable, self.end, self.length).map_or(Trend::Stopped, Rhythm::of_the_whole);
        let after_a_lull =
            self.bursts().pop().filter(|burst| (LEAST_IN_A_TAIL..self.births.len()).contains(&burst.len()));
        let after_a_lull = after_a_lull.and_then(|burst| Rhythm::of(burst, self.end, self.length));
        let tails = (0..9).filter_map(|n| self.level_tail((self.end - self.first) / 2.0 * 0.85f64.powi(n)));
        let parts = after_a_lull.into_iter().map(Rhythm::of_any_part).chain(tails);
        [whole].into_iter().chain(parts).find(|trend| matches!(trend, Trend::Continues(_))).unwrap_or(whole)
    }

    fn of_the_whole(self) -> Trend {
        let (bursts, quiet) = (self.bursts(), self.end - self.last);
        let gaps = Vec::from_iter(bursts.windows(2).map(|pair| pair[1][0].at - pair[0][pair[0].len() - 1].at));
        let sizes = Vec::from_iter(bursts.iter().map(|burst| bytes(burst)));
        let unsure = |doubt, births| {
            if stand_out(self.births) { Trend::Unsure { doubt, bytes: bytes(births) } } else { Trend::Stopped }
        };
        let (latest, later) = (bursts[bursts.len() - 1], self.after(self.first.midpoint(self.end)));
        let (patience, shrinks) = (self.patience(&gaps), sizes.is_sorted_by(|a, b| a > b) && !are_alike(&sizes));
        let chance = self.chance(self.first + self.span() / 4.0);
        let is_slowing = self.quarter(2) + self.quarter(3) + 1.25 * chance < self.quarter(1) * DOUBLING_ADDS;
        let is_regular = |gap: &f64| *gap > patience / PATIENCE * 0.8;
        let is_like_clockwork = gaps.len() >= LEAST_IN_A_TAIL && gaps.iter().all(is_regular);
        match bursts.len() {
            2 if are_alike(&sizes) && quiet < self.span() => unsure(Doubt::NotDueYet(2), self.births),
            1 | 2 if quiet < (self.last - latest[0].at).max(self.length * AFTER_A_JUMP) => {
                unsure(Doubt::FewBirths(1), latest)
            }
            1 | 2 => Trend::Stopped,
            _ if quiet >= self.span().min(patience * if is_like_clockwork { 1.0 } else { 2.0 }) => Trend::Stopped,
            _ if self.has_slowed() => match self.stragglers() {
                stragglers if (1..LEAST_IN_A_TAIL).contains(&stragglers.len()) => {
                    unsure(Doubt::FewBirths(stragglers.len()), stragglers)
                }
                _ => Trend::Stopped,
            },
            _ if is_slowing && self.quarter(3) + chance / 2.0 < self.quarter(2) / 2.0 => Trend::Stopped,
            _ if is_slowing || shrinks && bursts.len() < LEAST_IN_A_TAIL => unsure(Doubt::Slowing, later),
            _ if quiet > patience => unsure(Doubt::Paused, later),
            LEAST_BURSTS if !are_alike(&gaps) || !are_alike(&sizes) => unsure(Doubt::NotDueYet(LEAST_BURSTS), later),
            _ if stand_out(self.births) => Trend::Continues(self.pace()),
            _ => Trend::Stopped,
        }
    }

    /// How long the next birth may take.
    fn patience(self, gaps: &[f64]) -> f64 {
        let (longest, newest) = (largest(gaps.iter().copied()), self.births[self.births.len() - 1].amount);
        let rate = (bytes(self.births) - newest.bytes) / self.span();
        // A buffer that grows by doubling has ever longer gaps, in proportion to its last size. So has a heavy sample.
        let lasts = (newest.bytes / rate).min(longest * ALIKE);
        let next_sample = SIGNIFICANCE * newest.variance / newest.bytes / rate;
        largest([longest, lasts, next_sample.min(self.span() / 4.0)]).max(self.span() * MOMENT * 1.5) * PATIENCE
    }

    /// The moments by which these shares of the bytes had been born, in rising order. The first birth is left out, as
    /// it has no gap.
    fn born_by<const N: usize>(self, shares: [f64; N]) -> [f64; N] {
        let (all, mut next, mut before) = (bytes(&self.births[1..]), 1, 0.0);
        shares.map(|share| {
            while let Some(birth) = self.births.get(next).filter(|birth| before + birth.amount.bytes < all * share) {
                (before, next) = (before + birth.amount.bytes, next + 1);
            }
            self.births.get(next).map_or(self.last, |birth| birth.at)
        })
    }

    /// The births that came after a pause, once most of the time and of the bytes had passed.
    fn stragglers(self) -> &'a [Birth] {
        let bulk = self.born_by([0.8])[0].max(self.first.midpoint(self.end));
        let pause = self.births.windows(2).position(|pair| pair[1].at > bulk && pair[1].tick > pair[0].tick + 1);
        pause.map_or(&[], |index| &self.births[index + 1..])
    }

    /// Whether growth has nearly ceased. Either most bytes were born in the first half, or the last 5% or 10% of the
    /// bytes took far longer to come than any earlier 5% did.
    fn has_slowed(self) -> bool {
        let mut marks = self.born_by::<20>(std::array::from_fn(|n| n as f64 / 20.0));
        marks[0] = self.first;
        let has_fallen_off = |&mark: &usize| {
            let longest = largest(marks[..=mark].windows(2).map(|pair| pair[1] - pair[0]));
            self.end - marks[mark] > longest * ALIKE * (20 - mark) as f64
        };
        self.quarter(2) + self.quarter(3) < bytes(&self.births[1..]) * LEAST_LATE_SHARE
            || [18, 19].iter().any(has_fallen_off)
    }

    /// The standard deviation that uneven sizes and gaps alone give to what is born after a moment. It is read from
    /// the differences between neighbours, to which a trend adds little.
    fn chance(self, moment: f64) -> f64 {
        let difference = |three: &[Birth]| {
            let (gap, next_gap) = (three[1].at - three[0].at, three[2].at - three[1].at);
            let uneven = three[1].amount.bytes * next_gap - three[2].amount.bytes * gap;
            if gap + next_gap > 0.0 { 3.0 * (uneven / (gap + next_gap)).powi(2) } else { 0.0 }
        };
        self.births.windows(3).filter(|three| three[2].at > moment).map(difference).sum::<f64>().sqrt()
    }

    /// Finds a steady leak beneath a fading warm-up. The births in the last `length` must be steady, and far more than
    /// the fading before them predicts. A cache that fills can look steady for a while too, but only as its fading
    /// predicts.
    fn level_tail(self, length: f64) -> Option<Trend> {
        let start = self.end - length;
        let own = Rhythm::of(self.after(start), self.end, self.length)?;
        let evened = without_outliers(Some(own.births).filter(|births| births.len() >= LEAST_IN_A_TAIL)?);
        let tail = Rhythm { births: &evened, ..own };
        let (all, later) = (bytes(&evened), bytes(tail.after(start.midpoint(self.end))));
        // Under the same decay, the later half of the tail would have this share of it.
        let share = 1.0 / (1.0 + ((bytes(self.after(start - length)) - bytes(own.births)) / all).sqrt());
        let chance = (tail.chance(start) * (share * (1.0 - share)).sqrt()).max(median(&evened) * 0.75);
        let is_surprising = later.min(all / 2.0) - all * share > (SIGNIFICANCE * chance).max(all * share / 4.0);
        let is_level = later + chance >= (all - later) * LEVEL && tail.bursts().len() > LEAST_BURSTS + 1;
        let goes_on = is_surprising && is_level && matches!(tail.of_the_whole(), Trend::Continues(_));
        goes_on.then(|| Trend::Continues(Pace { began: self.births[0].tick, ..own.pace() }))
    }

    /// The first quarter may hold a warm-up, so the rate is taken after it, or later if that leaves out a heavy sample.
    /// The last of many births is left out too, as it may be only part of a step's.
    fn pace(self) -> Pace {
        let (bursts, since) = (self.bursts(), self.births[0].tick);
        let births = &self.births[..self.births.len() - usize::from(self.births.len() > 2 * LEAST_IN_A_TAIL)];
        let to = births[births.len() - 1].tick;
        let after = |part: usize| {
            let from = bursts[(bursts.len() - 1) / part].last().map(|from| from.tick).filter(|&from| from < to);
            let later = &births[births.partition_point(|birth| birth.tick <= from.unwrap_or(since))..];
            // One jump among them, such as a table that is loaded in mid-run, is no part of the rate.
            let has_jump =
                later.len() > 2 && largest(later.iter().map(|birth| birth.amount.bytes)) > bytes(later) * 0.7;
            let later = if has_jump { without_outliers(later) } else { later.to_vec() };
            (from.unwrap_or(since), later.iter().map(|birth| birth.amount).sum::<Amount>())
        };
        let error = |(_, gained): (Tick, Amount)| gained.variance.sqrt() / gained.bytes;
        let (from, gained) = if error(after(2)) < error(after(4)) / 2.0 { after(2) } else { after(4) };
        Pace { between: (from, to), gained, since, began: since, bursts: bursts.len() }
    }
}

#[cfg(test)]
mod tests;
