//! The tree of modules, with each one's parameters and activations.

use super::roles::Split;
use super::training::{Survey, Training};
use super::{ModuleUse, total};
use crate::replay::catalog::PythonFrame;
use leakline_trace::origin::Origin;
use leakline_trace::training::Layer;
use leakline_trace::{Account, Bytes};
use std::collections::BTreeMap;

const OUTSIDE: &str = "(outside any module)";

impl Training<'_> {
    /// The census whose modules stand for a moment. One at the program's end may find them gone.
    pub(super) fn reference<'a>(&'a self, split: &Split<'a>) -> Option<&'a Survey> {
        let with_layers = self.surveys.iter().filter(|survey| !survey.model.layers.is_empty());
        let weights =
            |survey: &Survey| survey.sum(split.space, |share| share.roles.parameters).abs_diff(split.roles.parameters);
        split
            .exact
            .or_else(|| with_layers.min_by_key(|survey| (weights(survey), survey.model.time.abs_diff(split.time))))
    }

    pub(super) fn layer_of<'a>(&'a self, account: Account, reference: &'a Survey) -> Option<&'a Layer> {
        let named = |survey: &'a Survey| survey.model.layers.get(survey.shares.get(&account)?.layer? as usize);
        let found = named(reference).or_else(|| self.surveys.iter().find_map(named))?;
        reference.model.layers.iter().find(|layer| layer.name == found.name)
    }

    /// The user's line that calls the compiled code in which an account allocates.
    fn compiled_region(&self, account: Account) -> Option<String> {
        let catalog = &self.process.catalog;
        let frames = catalog.python_frames(catalog.stack(account.stack).0);
        let mut outside = frames.skip_while(|frame| !frame.code.is_in_torch("_functorch/_aot_autograd/"));
        let PythonFrame { code, line, .. } = outside.find(|frame| frame.code.origin == Origin::User)?;
        Some(format!("(compiled: {} at {}:{line})", code.function, code.file.rsplit('/').next()?))
    }

    /// Each after the one that contains it, and among siblings the largest first.
    pub(crate) fn modules(&self, split: &Split) -> Vec<ModuleUse> {
        let Some(reference) = self.reference(split) else { return Vec::new() };
        let layers = &reference.model.layers;
        let (mut saved, mut apart) = (BTreeMap::<&str, Vec<Bytes>>::new(), BTreeMap::<String, Vec<Bytes>>::new());
        for &(account, roles) in split.accounts.iter().filter(|(_, roles)| roles.activations > 0) {
            match (self.compiled_region(account), self.layer_of(account, reference)) {
                (None, Some(layer)) => saved.entry(&layer.name).or_default().push(roles.activations),
                (region, _) => apart.entry(region.unwrap_or(OUTSIDE.to_owned())).or_default().push(roles.activations),
            }
        }
        let describe = |layer: &Layer| ModuleUse {
            name: layer.name.clone(),
            class: layer.class.clone(),
            instances: layer.instances,
            depth: 0,
            parameter_bytes: total(
                layer.weights.iter().filter(|own| own.pool.space() == split.space).map(|own| own.bytes),
            ),
            activation_bytes: total(saved.remove(&*layer.name).unwrap_or_default()),
        };
        let mut uses = Vec::from_iter(layers.iter().map(describe));
        let parent = |index: usize| layers[index].parent.map(|parent| parent as usize).filter(|&parent| parent < index);
        let mut children = vec![Vec::new(); layers.len() + 1];
        for index in (0..layers.len()).rev() {
            children[parent(index).unwrap_or(layers.len())].push(index);
            if let Some(parent) = parent(index) {
                uses[parent].parameter_bytes = uses[parent].parameter_bytes.saturating_add(uses[index].parameter_bytes);
                uses[parent].activation_bytes =
                    uses[parent].activation_bytes.saturating_add(uses[index].activation_bytes);
            }
        }
        let size = |index: &usize| uses[*index].parameter_bytes.saturating_add(uses[*index].activation_bytes);
        let (mut pending, mut ordered) = (vec![(layers.len(), 0)], Vec::new());
        while let Some((index, depth)) = pending.pop() {
            ordered.extend(uses.get(index).map(|own| ModuleUse { depth: depth - 1, ..own.clone() }));
            children[index].sort_by_key(size);
            pending.extend(children[index].iter().filter(|child| size(child) > 0).map(|&child| (child, depth + 1)));
        }
        let apart = apart.into_iter().map(|(name, sizes)| ModuleUse {
            name,
            activation_bytes: total(sizes),
            ..ModuleUse::default()
        });
        ordered.into_iter().chain(apart).collect()
    }
}
