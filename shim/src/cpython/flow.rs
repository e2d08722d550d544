//! The loops and branches of a code object, read from the bytecode that runs. The source file may have
//! changed since, or never have been there.

use super::opcodes::{Meaning, Opcodes};
use std::ops::{Range, RangeInclusive};

/// A loop's last line is among those of its last instructions, as looking up a line is slow.
const LAST_INSTRUCTIONS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Form {
    For,
    While,
    Comprehension,
}

#[derive(Debug, PartialEq, Hash)]
pub struct Loop {
    pub form: Form,
    /// Offsets in the bytecode.
    pub body: Range<u32>,
    pub lines: RangeInclusive<u32>,
}

#[derive(Debug, Default, PartialEq, Hash)]
pub struct Flow {
    /// In order, and so each after those around it.
    pub loops: Vec<Loop>,
    /// From each jump to where it lands.
    jumps: Vec<(u32, u32)>,
    /// Where the handlers of exceptions begin, if they have been moved out of their statements.
    handlers: Option<u32>,
    is_expression: bool,
}

struct Instruction {
    /// With its prefixes and its cache.
    bytes: Range<u32>,
    meaning: Meaning,
    target: u32,
}

fn decode(bytecode: &[u8], opcodes: &Opcodes, minor: u32) -> Vec<Instruction> {
    let (mut instructions, mut start, mut at, mut argument) = (Vec::new(), 0, 0u32, 0u32);
    while let Some(&[opcode, byte]) = bytecode.get(at as usize..at as usize + 2) {
        (at, argument) = (at + opcodes.length(opcode), argument << 8 | u32::from(byte));
        let (meaning, distance) = (opcodes.meaning(opcode), argument.wrapping_mul(if minor >= 10 { 2 } else { 1 }));
        let target = match meaning {
            Meaning::Extend => continue,
            Meaning::JumpTo => distance,
            Meaning::JumpBack | Meaning::Resume => at.wrapping_sub(distance),
            _ => at.wrapping_add(distance),
        };
        instructions.push(Instruction { bytes: start..at, meaning, target });
        (start, argument) = (at, 0);
    }
    instructions
}

impl Instruction {
    fn jumps(&self) -> bool {
        matches!(self.meaning, Meaning::JumpForward | Meaning::JumpBack | Meaning::JumpTo)
    }
}

impl Flow {
    /// `line_at` gives the line of an offset, where it has one.
    pub fn of(bytecode: &[u8], minor: u32, line_at: impl Fn(u32) -> Option<u32>) -> Flow {
        let Some(opcodes) = Opcodes::of(minor) else { return Flow::default() };
        let instructions = decode(bytecode, opcodes, minor);
        let first_handler = instructions.iter().position(|each| each.meaning == Meaning::BeginHandler);
        let (usual, handlers) = instructions.split_at(first_handler.unwrap_or(instructions.len()));
        let describe = |body: Range<u32>| {
            let inside = &usual[usual.partition_point(|each| each.bytes.start < body.start)..];
            let inside = &inside[..inside.partition_point(|each| each.bytes.start < body.end)];
            let returning = handlers.iter().filter(|each| {
                matches!(each.meaning, Meaning::JumpBack | Meaning::Resume) && body.contains(&each.target)
            });
            let ends = inside.first().into_iter().chain(inside.iter().rev().take(LAST_INSTRUCTIONS)).chain(returning);
            let lines: Vec<u32> = ends.filter_map(|each| line_at(each.bytes.start)).collect();
            let form = match inside {
                [.., last, _] if last.meaning == Meaning::Collect => Form::Comprehension,
                [first, ..] if first.meaning == Meaning::Iterate => Form::For,
                _ => Form::While,
            };
            Some(Loop { form, body, lines: *lines.iter().min()?..=*lines.iter().max()? })
        };
        Flow {
            loops: bodies(usual).into_iter().filter_map(describe).collect(),
            jumps: usual.iter().filter(|each| each.jumps()).map(|each| (each.bytes.start, each.target)).collect(),
            handlers: handlers.first().map(|first| first.bytes.start),
            is_expression: false,
        }
    }

    /// A generator expression compiles to what a `for` statement with a `yield` does.
    pub fn into_expression(mut self) -> Flow {
        self.loops.iter_mut().for_each(|each| each.form = Form::Comprehension);
        Flow { is_expression: true, ..self }
    }

    /// Those around a position whose iterators lie on the value stack in order, outermost first.
    pub fn counted_loops(&self, position: u32, line: u32) -> impl Iterator<Item = &Loop> {
        self.loops_around(position, line).filter(|each| each.form == Form::For || self.is_expression)
    }

    fn is_handler(&self, position: u32) -> bool {
        self.handlers.is_some_and(|start| position >= start)
    }

    /// Outermost first.
    pub fn loops_around(&self, position: u32, line: u32) -> impl DoubleEndedIterator<Item = &Loop> {
        let by_line = self.is_handler(position);
        self.loops
            .iter()
            .filter(move |each| if by_line { each.lines.contains(&line) } else { each.body.contains(&position) })
    }

    /// Whether a turn of its loop or, outside any loop, a call of its function may pass the position by.
    pub fn is_conditional(&self, position: u32, line: u32) -> bool {
        let scope = self.loops_around(position, line).next_back().map_or(0..u32::MAX, |each| each.body.clone());
        let passes = |&(from, to): &(u32, u32)| {
            (scope.start..position).contains(&from) && (to == scope.start || to > position && to < scope.end)
        };
        self.is_handler(position) || self.jumps.iter().any(passes)
    }
}

/// Each jump backwards closes a loop, and those that share a start or overlap close the same one.
fn bodies(instructions: &[Instruction]) -> Vec<Range<u32>> {
    let body = |each: &Instruction| match each.meaning {
        Meaning::Iterate => Some(each.bytes.start..each.target),
        _ => (each.jumps() && each.target <= each.bytes.start).then_some(each.target..each.bytes.end),
    };
    let mut found: Vec<Range<u32>> = instructions.iter().filter_map(body).collect();
    found.sort_by_key(|body| (body.start, std::cmp::Reverse(body.end)));
    let mut bodies: Vec<Range<u32>> = Vec::new();
    for body in found {
        match bodies.iter_mut().rfind(|outer| outer.contains(&body.start)) {
            Some(outer) if outer.start == body.start || outer.end < body.end => outer.end = outer.end.max(body.end),
            _ => bodies.push(body),
        }
    }
    bodies
}
