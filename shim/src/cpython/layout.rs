//! Where each CPython version keeps what the shim reads. `tests/programs/python_layout.c` prints
//! these rows from an interpreter's headers, and a test compares them.

/// Offsets in bytes. Fields that a version lacks are 0.
pub struct Layout {
    pub minor: u32,
    pub thread_frame: usize,
    pub cframe_frame: usize,
    pub frame_back: usize,
    pub frame_code: usize,
    pub frame_position: usize,
    pub frame_locals: usize,
    /// `is_entry` in 3.11, `owner` later.
    pub frame_owner: usize,
    pub frame_object_frame: usize,
    pub generator_frame: usize,
    pub code_bytecode: usize,
    pub code_local_names: usize,
    /// Before 3.11, where the bytecode does not follow the header.
    pub code_size: usize,
    pub code_file: usize,
    pub code_name: usize,
    pub code_first_line: usize,
    pub code_stack_size: usize,
    pub ascii_text: usize,
    pub unicode_text: usize,
}

const V8: Layout = Layout {
    minor: 8,
    thread_frame: 24,
    cframe_frame: 0,
    frame_back: 24,
    frame_code: 32,
    frame_position: 104,
    frame_locals: 360,
    frame_owner: 0,
    frame_object_frame: 0,
    generator_frame: 0,
    code_bytecode: 0,
    code_local_names: 72,
    code_size: 176,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_stack_size: 32,
    ascii_text: 48,
    unicode_text: 72,
};
const V9: Layout = Layout { minor: 9, ..V8 };
const V10: Layout = Layout { minor: 10, frame_position: 96, frame_locals: 352, ..V9 };
const V11: Layout = Layout {
    minor: 11,
    thread_frame: 56,
    cframe_frame: 8,
    frame_back: 48,
    frame_position: 56,
    frame_locals: 72,
    frame_owner: 68,
    frame_object_frame: 24,
    generator_frame: 80,
    code_bytecode: 184,
    code_local_names: 96,
    code_size: 0,
    code_file: 112,
    code_name: 120,
    code_first_line: 72,
    code_stack_size: 68,
    ..V10
};
const V12: Layout = Layout {
    minor: 12,
    cframe_frame: 0,
    frame_back: 8,
    frame_code: 0,
    frame_owner: 70,
    generator_frame: 72,
    code_bytecode: 192,
    code_first_line: 68,
    code_stack_size: 64,
    ascii_text: 40,
    unicode_text: 56,
    ..V11
};
const V13: Layout = Layout { minor: 13, thread_frame: 72, code_bytecode: 200, ..V12 };
const V14: Layout = Layout { minor: 14, frame_locals: 80, frame_owner: 74, code_bytecode: 208, ..V13 };
const V15: Layout = Layout { minor: 15, ..V14 };

pub static LAYOUTS: [Layout; 8] = [V8, V9, V10, V11, V12, V13, V14, V15];

/// Offsets that all these versions share.
pub mod object {
    pub const REFERENCES: usize = 0;
    pub const TYPE: usize = 8;
    /// Of a tuple, list, dict, deque or string.
    pub const LENGTH: usize = 16;
    pub const TUPLE_ITEMS: usize = 24;
    pub const LIST_ITEMS: usize = 24;
    pub const DICT_TABLE: usize = 32;
    pub const SET_LENGTH: usize = 24;
    pub const SET_TABLE: usize = 40;
    pub const FLOAT_VALUE: usize = 16;
    pub const CELL_VALUE: usize = 16;
    pub const STRING_STATE: usize = 32;
    pub const FUNCTION_DEFINITION: usize = 16;
}

pub mod class {
    pub const NAME: usize = 24;
    pub const BASIC_SIZE: usize = 32;
    pub const ITEM_SIZE: usize = 40;
    pub const DEALLOC: usize = 48;
    pub const FLAGS: usize = 168;
    pub const TRAVERSE: usize = 184;
    pub const METHODS: usize = 232;
    pub const MEMBERS: usize = 240;
    pub const GETTERS: usize = 248;
    pub const BASE: usize = 256;
    pub const DICT: usize = 264;
    pub const DESCRIPTOR_GET: usize = 272;
    pub const DICT_OFFSET: usize = 288;
    pub const IS_GC: usize = 328;
    pub const ANCESTORS: usize = 344;
}
