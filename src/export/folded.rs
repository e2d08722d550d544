//! Folded stacks: `process;space;outermost;…;innermost bytes`.

use super::Selection;
use crate::render::{page::clean, words};
use crate::replay::moment::Moment;
use crate::report::model::Identity;
use anyhow::Result;
use leakline_trace::Balance;
use std::collections::BTreeMap;

pub fn encode(selection: &Selection, moment: &Moment) -> Result<Vec<u8>> {
    let mut stacks = BTreeMap::<String, Balance>::new();
    for (process, snapshot) in selection.at(moment, |_| false)? {
        let (sites, whose) = (selection.sites(process), words::process(&Identity::of(process)));
        for (account, &(balance, _)) in &snapshot.state.accounts {
            let Some(space) = selection.space_of(process, account.pool) else { continue };
            let frames = sites.stack(account.stack);
            let names = [whose.clone(), space].into_iter().chain(frames.iter().rev().map(words::place));
            let names: Vec<_> = names.map(|name| clean(&name).replace(';', ",")).collect();
            stacks.entry(names.join(";")).or_default().add(balance);
        }
    }
    Ok(stacks.into_iter().flat_map(|(stack, balance)| format!("{stack} {}\n", balance.bytes).into_bytes()).collect())
}
