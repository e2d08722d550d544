//! What forward saves for backward, by stack and by repeated layer, and what it would have saved had it ended.

use super::demand::Repeated;
use super::total;
use super::training::{Survey, Training};
use leakline_trace::training::{Layer, Share};
use leakline_trace::{Account, Bytes};
use std::collections::BTreeMap;

/// A stack's saved tensors once forward has ended.
#[derive(Clone, Copy)]
pub(super) struct Saved {
    pub account: Account,
    pub bytes: f64,
    pub largest: f64,
}

impl Training<'_> {
    /// What a forward pass that was cut short would have saved. Says whether some of it had to be guessed.
    pub(super) fn saved_by_the_end(
        &self,
        now: &Survey,
        earlier: Option<&Survey>,
        (refused, requested): (Account, Bytes),
    ) -> (Vec<Saved>, bool) {
        let space = refused.pool.space();
        let so_far = Vec::from_iter(now.in_space(space).filter(|share| share.saved_count > 0));
        // An evaluation calls the same modules from another line, so stacks are matched by their module and order.
        let layer = |survey: &Survey, share: &Share| {
            survey.model.layers.get(share.layer? as usize).map(|layer| layer.name.clone())
        };
        let largest_by_layer = |survey: &Survey| {
            let mut sizes = BTreeMap::<Option<String>, Bytes>::new();
            for share in survey.in_space(space).filter(|share| share.saved_count > 0) {
                let size = sizes.entry(layer(survey, share)).or_default();
                *size = share.largest_saved.max(*size);
            }
            sizes
        };
        if let Some(earlier) = earlier {
            let (then, sizes) = (largest_by_layer(earlier), largest_by_layer(now));
            let growth = |name: &Option<String>| {
                Some(*sizes.get(name)? as f64 / (*then.get(name)?).max(1) as f64).filter(|_| name.is_some())
            };
            let mut growths = Vec::from_iter(sizes.keys().filter_map(growth));
            growths.sort_by(f64::total_cmp);
            if let Some(&usual) = growths.get(growths.len().saturating_sub(1) / 2) {
                let scaled = |share: &Share| {
                    let (saved, factor) =
                        (Saved::of(share), growth(&layer(earlier, share)).unwrap_or(usual).max(usual));
                    Saved { bytes: saved.bytes * factor, largest: saved.largest * factor, ..saved }
                };
                let whole = Vec::from_iter(earlier.in_space(space).map(scaled));
                // Less than there is already means another model or another path through it.
                if whole.iter().map(|own| own.bytes).sum::<f64>()
                    >= total(so_far.iter().map(|share| share.roles.saved - share.weight_copies.min(share.roles.saved)))
                        as f64
                        * 0.95
                {
                    return (whole, false);
                }
            }
        }
        // Each stack in a repeated layer saves as often in each instance.
        let outer = |share: &Share| self.layer_of(share.account, now).and_then(|layer| outermost_repeated(now, layer));
        let scaled = |share: &&Share| {
            let factor = outer(share).map_or(1.0, |layer| {
                let inside = so_far.iter().filter(|other| outer(other).is_some_and(|own| own.name == layer.name));
                let (count, done) = (share.saved_count as f64, instances_done(inside.copied().collect()) as f64);
                let each = (count / (done + 0.5)).round().max(1.0);
                if count + 1.0 < done { 1.0 } else { layer.instances as f64 * each / count.max(done) }
            });
            Saved { bytes: Saved::of(share).bytes * factor.max(1.0), ..Saved::of(share) }
        };
        let mut saved = Vec::from_iter(so_far.iter().map(scaled));
        let is_counted = saved.iter().zip(&so_far).any(|(whole, share)| whole.bytes > Saved::of(share).bytes);
        saved.push(Saved {
            account: refused,
            bytes: if is_counted { 0.0 } else { requested as f64 },
            largest: requested as f64,
        });
        (saved, true)
    }

    pub(super) fn repeated(&self, saved: &[Saved], reference: &Survey) -> Option<Repeated> {
        let mut layers = BTreeMap::<&str, (u64, Vec<Saved>)>::new();
        for own in saved.iter().filter(|own| own.bytes > 0.0) {
            if let Some(layer) =
                self.layer_of(own.account, reference).and_then(|layer| outermost_repeated(reference, layer))
            {
                layers.entry(&layer.name).or_insert((layer.instances, Vec::new())).1.push(*own);
            }
        }
        let describe = |(name, (instances, inside)): (&str, (u64, Vec<Saved>))| {
            let activations: f64 = inside.iter().map(|own| own.bytes).sum();
            // What passes from layer to layer is the narrowest of the tensors that matter.
            let sizeable = inside.iter().filter(|own| own.bytes >= activations / 50.0);
            let input = sizeable.map(|own| own.largest).reduce(f64::min).unwrap_or(0.0);
            Repeated { name: name.to_owned(), instances: instances as f64, activations, input }
        };
        layers.into_iter().map(describe).max_by(|a, b| a.activations.total_cmp(&b.activations))
    }
}

impl Saved {
    pub fn of(share: &Share) -> Saved {
        let bytes = share.roles.saved.saturating_sub(share.weight_copies) as f64;
        Saved { account: share.account, bytes, largest: share.largest_saved as f64 }
    }
}

fn outermost_repeated<'a>(survey: &'a Survey, layer: &'a Layer) -> Option<&'a Layer> {
    let layers = &survey.model.layers;
    let outwards = std::iter::successors(Some(layer), |inner| layers.get(inner.parent? as usize)).take(layers.len());
    outwards.filter(|layer| layer.instances > 1 && layer.name.ends_with('*')).last()
}

/// How many instances of a repeated layer have run. Its rarest stacks save once in each, but for a few of
/// another kind, such as the stem in a `Sequential` of blocks.
fn instances_done(mut inside: Vec<&Share>) -> u64 {
    inside.sort_by_key(|share| share.saved_count);
    let mut left = total(inside.iter().map(|share| share.roles.saved)) / 5;
    let is_usual = |share: &&Share| left.checked_sub(share.roles.saved).map(|rest| left = rest).is_none();
    inside.into_iter().find(is_usual).map_or(1, |share| share.saved_count)
}
