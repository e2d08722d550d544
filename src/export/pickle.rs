//! The few pickle opcodes that a memory snapshot needs. Serde's pickle writers cannot share one list
//! among many blocks, which makes a snapshot dozens of times larger.

use rustc_hash::FxHashMap;

const PROTO: u8 = 0x80;
const LONG1: u8 = 0x8a;
const BININT: u8 = b'J';
const NEWTRUE: u8 = 0x88;
const NEWFALSE: u8 = 0x89;
const BINUNICODE: u8 = b'X';
const EMPTY_LIST: u8 = b']';
const EMPTY_DICT: u8 = b'}';
const MARK: u8 = b'(';
const APPENDS: u8 = b'e';
const SETITEMS: u8 = b'u';
const LONG_BINPUT: u8 = b'r';
const LONG_BINGET: u8 = b'j';
const STOP: u8 = b'.';

/// PyTorch's viewer passes a batch as the arguments of one call, and a browser allows only so many.
const BATCH: u64 = 1000;

pub struct Pickler {
    bytes: Vec<u8>,
    memo: FxHashMap<u32, u32>,
}

impl Pickler {
    pub fn dump(write: impl FnOnce(&mut Pickler)) -> Vec<u8> {
        let mut pickler = Pickler { bytes: vec![PROTO, 2], memo: FxHashMap::default() };
        write(&mut pickler);
        pickler.bytes.push(STOP);
        pickler.bytes
    }

    pub fn number(&mut self, number: u64) {
        if let Ok(small) = i32::try_from(number) {
            self.bytes.push(BININT);
            return self.bytes.extend(small.to_le_bytes());
        }
        // Signed, so the top bit must be clear.
        let length = (u64::BITS - number.leading_zeros()) as usize / 8 + 1;
        self.bytes.extend([LONG1, length as u8]);
        self.bytes.extend(&u128::from(number).to_le_bytes()[..length]);
    }

    pub fn boolean(&mut self, value: bool) {
        self.bytes.push(if value { NEWTRUE } else { NEWFALSE });
    }

    /// Returns itself, so that a value can follow its key.
    pub fn text(&mut self, text: &str) -> &mut Pickler {
        self.bytes.push(BINUNICODE);
        self.bytes.extend((text.len() as u32).to_le_bytes());
        self.bytes.extend(text.as_bytes());
        self
    }

    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Pickler, T)) {
        self.bytes.extend([EMPTY_LIST, MARK]);
        for (item, number) in items.into_iter().zip(1u64..) {
            write(self, item);
            if number.is_multiple_of(BATCH) {
                self.bytes.extend([APPENDS, MARK]);
            }
        }
        self.bytes.push(APPENDS);
    }

    /// `write` gives keys and values in turn.
    pub fn dict(&mut self, write: impl FnOnce(&mut Pickler)) {
        self.bytes.extend([EMPTY_DICT, MARK]);
        write(self);
        self.bytes.push(SETITEMS);
    }

    /// Writes a value the first time that its key is seen, and a reference after that.
    pub fn shared(&mut self, key: u32, write: impl FnOnce(&mut Pickler)) {
        let (opcode, slot) = match self.memo.get(&key) {
            Some(&slot) => (LONG_BINGET, slot),
            None => {
                write(self);
                let slot = self.memo.len() as u32;
                self.memo.insert(key, slot);
                (LONG_BINPUT, slot)
            }
        };
        self.bytes.push(opcode);
        self.bytes.extend(slot.to_le_bytes());
    }
}
