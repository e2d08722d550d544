//! Optimizers: their state, their parameters, and the settings that decide how much state is to come.

use super::{Role, Survey, attribute, entries};
use crate::census::classes::{Kind, Part};
use crate::census::graph::NodeId;
use crate::cpython::layout::object;
use crate::cpython::object::Object;
use leakline_trace::training::Optimizer;
use leakline_trace::{Bytes, Pool};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

impl Survey<'_> {
    /// A wrapper that passes everything on to another optimizer has no parameters of its own, and is left out.
    pub(super) fn optimizers(&mut self) -> Vec<Optimizer> {
        let is_optimizer = |&id: &NodeId| self.graph.nodes[id as usize].part == Part::Optimizer;
        let all = Vec::from_iter(self.graph.ids().filter(is_optimizer).filter_map(|id| self.graph.object(id)));
        all.into_iter().map(|each| self.optimizer(each)).filter(|each| !each.trainable.is_empty()).collect()
    }

    fn optimizer(&mut self, optimizer: Object) -> Optimizer {
        let api = self.graph.api;
        let (mut trainable, mut counted) = (BTreeMap::<Pool, Bytes>::new(), FxHashSet::default());
        for parameter in self.parameters_of(optimizer) {
            let id = self.graph.find(parameter).filter(|_| self.parameter(parameter).1);
            let tensors = id.map_or(Vec::new(), |id| self.tensors_in(id).0);
            for owned in tensors
                .into_iter()
                .flat_map(|tensor| self.storages(tensor))
                .filter(|owned| counted.insert(owned.target))
            {
                let target = &self.graph.targets.all[owned.target as usize];
                *trainable.entry(target.account.pool).or_default() += target.size;
            }
        }
        for (_, state) in entries(self.graph, optimizer, "state") {
            let tensors = self.graph.find(state).map_or(Vec::new(), |id| self.tensors_in(id).0);
            self.assign(&tensors, Role::Optimizer);
        }
        let (mut enabled, mut disabled) = (Vec::new(), Vec::new());
        // SAFETY: see `Graph::new`; only a float's value is read.
        unsafe {
            for (name, value) in entries(self.graph, optimizer, "defaults") {
                let is_nonzero = value.class().type_name() == "float" && value.field::<f64>(object::FLOAT_VALUE) != 0.0;
                enabled.extend(api.text(name).filter(|_| value == api._Py_TrueStruct || is_nonzero));
                disabled.extend(api.text(name).filter(|_| value == api._Py_FalseStruct));
            }
            Optimizer {
                class: optimizer.class_name().to_owned(),
                enabled,
                disabled,
                trainable: Vec::from_iter(trainable),
            }
        }
    }

    fn parameters_of(&mut self, optimizer: Object) -> Vec<Object> {
        let (graph, mut parameters) = (&mut *self.graph, Vec::new());
        // SAFETY: see `Graph::new`; each kind is checked before it is read.
        unsafe {
            for &group in
                attribute(graph, optimizer, "param_groups", Kind::List).map_or(&[][..], |groups| groups.list_items())
            {
                let list = (graph.class(group).kind == Kind::Dict).then(|| graph.api.entry(group, "params")).flatten();
                parameters.extend(
                    list.filter(|&list| graph.class(list).kind == Kind::List).map_or(&[][..], |list| list.list_items()),
                );
            }
        }
        parameters
    }
}
