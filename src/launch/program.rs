//! Looks at a command before it runs, to say why it cannot be run or cannot be traced.

use super::CannotRun;
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn cannot_run(program: &OsStr, error: &io::Error) -> CannotRun {
    let name = Path::new(program).display();
    match (error.kind(), find(program)) {
        (io::ErrorKind::NotFound, None) => CannotRun { status: 127, message: format!("{name}: command not found") },
        (io::ErrorKind::NotFound, Some(_)) => {
            CannotRun { status: 126, message: format!("cannot run {name}: its interpreter was not found") }
        }
        _ => CannotRun { status: 126, message: format!("cannot run {name}: {error}") },
    }
}

fn find(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|path| path.exists());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|about| about.is_file() && about.mode() & 0o111 != 0);
    std::env::split_paths(&folders).map(|folder| folder.join(program)).find(is_program)
}

/// A warning if the program will run untraced. Its children may still be traced, so that is no error.
pub fn inspect(program: &OsStr) -> Result<Option<String>, CannotRun> {
    let Some(path) = find(program) else {
        let mut error = cannot_run(program, &io::ErrorKind::NotFound.into());
        if Path::new(program).extension().is_some_and(|extension| extension == "py") {
            error.message += &format!("; did you mean `python {}`?", Path::new(program).display());
        }
        return Err(error);
    };
    Ok(obstacle(&path)
        .map(|obstacle| format!("{} {obstacle}, so it cannot be traced; it runs untraced", path.display())))
}

fn obstacle(path: &Path) -> Option<&'static str> {
    let (about, mut start) = (path.metadata().ok().filter(|about| about.is_file())?, [0; 5]);
    // SAFETY: these calls take no arguments.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    if about.mode() & libc::S_ISUID != 0 && about.uid() != user
        || about.mode() & libc::S_ISGID != 0 && about.gid() != group
    {
        return Some("is setuid or setgid, and the loader ignores LD_PRELOAD for such programs");
    }
    let mut file = File::open(path).ok()?;
    file.read_exact(&mut start).ok().filter(|()| start.starts_with(&elf::ELFMAG))?;
    if start[4] != elf::ELFCLASS64 {
        return Some("is a 32-bit program");
    }
    let data = &ReadCache::new(file);
    let segments = elf::FileHeader64::<LittleEndian>::parse(data).ok()?.program_headers(LittleEndian, data).ok()?;
    match segments.iter().find_map(|segment| segment.interpreter(LittleEndian, data).ok().flatten()) {
        None if path.file_name()?.as_encoded_bytes().starts_with(b"ld-") => None,
        None => Some("is statically linked and loads no libraries"),
        Some(loader) => String::from_utf8_lossy(loader).contains("musl").then_some("uses musl and not glibc"),
    }
}
