//! What each CPython version's instructions do to the flow of control. `tests/programs/python_opcodes.py`
//! prints these rows from an interpreter's own tables, and a test compares them.

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Other,
    /// Gives the next instruction's argument another byte.
    Extend,
    /// Takes a `for` loop's next item, or jumps past the loop.
    Iterate,
    /// Adds an item to a comprehension's result.
    Collect,
    JumpForward,
    JumpBack,
    JumpTo,
    /// Jumps back without ending a turn, as `await` does.
    Resume,
    /// From 3.12, the handlers of exceptions follow all the other code.
    BeginHandler,
}

/// Each text has a character for each opcode, the specialised ones included.
pub struct Opcodes {
    meanings: &'static str,
    /// How many words of inline cache follow the instruction, in hexadecimal.
    caches: &'static str,
}

impl Opcodes {
    pub fn of(minor: u32) -> Option<&'static Opcodes> {
        [&V8, &V9, &V10, &V11, &V12, &V13, &V14, &V15].get(minor.checked_sub(8)? as usize).copied()
    }

    pub fn meaning(&self, opcode: u8) -> Meaning {
        match self.meanings.as_bytes().get(usize::from(opcode)) {
            Some(b'e') => Meaning::Extend,
            Some(b'i') => Meaning::Iterate,
            Some(b'c') => Meaning::Collect,
            Some(b'f') => Meaning::JumpForward,
            Some(b'b') => Meaning::JumpBack,
            Some(b'a') => Meaning::JumpTo,
            Some(b'r') => Meaning::Resume,
            Some(b'x') => Meaning::BeginHandler,
            _ => Meaning::Other,
        }
    }

    /// In bytes, with its cache.
    pub fn length(&self, opcode: u8) -> u32 {
        let words = self.caches.as_bytes().get(usize::from(opcode)).and_then(|&digit| char::from(digit).to_digit(16));
        2 + 2 * words.unwrap_or(0)
    }
}

const V8: Opcodes = Opcodes {
    meanings: "......................................................................................\
        .......i................faaaaa............................eccc",
    caches: "",
};

const V9: Opcodes = Opcodes {
    meanings: "......................................................................................\
        .......i................faaaaa.....a......................eccc",
    caches: "",
};

const V10: Opcodes = Opcodes {
    meanings: "......................................................................................\
        .......i................faaaaa.....a......................eccc",
    caches: "",
};

const V11: Opcodes = Opcodes {
    meanings: "..................................e...b...............................................\
        .......i................fff.ff............ff....r.....b...eccc........................\
        .bbbb",
    caches: "00011111100001101444444444222200000000044444000550000005aaaa10aa1111000011001111110000\
        00000010040000000000420000010050000110000100000000000001010000000004400044a00000101114\
        000001111",
};

const V12: Opcodes = Opcodes {
    meanings: "...................................x...................x......iiii....................\
        .......i................f...ff............ff....r.....b...eccc........................\
        ..................................................................ff.....fb.iff",
    caches: "00000011101001101011111331003300003000333333333330000000311110111111009099009999999000\
        00000011040000000000910004440040000011000000000000000001000000400004000001110000111003\
        00000000000000000000000000000000000000000000000000000000000000000100030000001",
};

const V13: Opcodes = Opcodes {
    meanings: "........x........................x.....................................ei....brfc.....\
        .........c.ffff....c..................................................................\
        ...............iiii....................................................i....fbffff",
    caches: "00010100000000000000000000000000000000013000010000000300001100000000000010000100009000\
        00000401000111100010004000000001000000000000000000000000000000001111111111113333333333\
        3333333333111111111999999999999441101444113333331110000000000000000000113000011111",
};

const V14: Opcodes = Opcodes {
    meanings: ".......x........................x....................................ei....brfc.......\
        ............c.ffff...c...............................................................i\
        iiibb............................................................i.f.ffff........b",
    caches: "00050000000000000000000000000000000000130000500000003003110000000000001000010000900000\
        00000040001000111100100040000000010000000005555555555555533333333333333333333333111111\
        1111199999999999990044110144411333333111000000000000000000000000010001111000013301",
};

const V15: Opcodes = Opcodes {
    meanings: ".......x......................x....................................ei.....brfc........\
        ...........c.ffff...c.................................................................\
        ..iiiii..bb.....................................................i.f.ffff........b",
    caches: "00051000000000000000000000000000000013000050000000300311000000000000101000100009000000\
        00000400010001111001000400000000100000000015555555555555553333333113333333333333333111\
        111111111119999999999999441111111444113333331110000000000000000010001111100013311",
};
