//! A private folder in the target's own file system. It holds the shim while that is being loaded, the lease, and
//! the trace where the target cannot write to the folder that the user chose.
//!
//! The target may be another user's, or a container, so no link that it could have made is followed.

use super::target::Target;
use anyhow::{Context, Result, anyhow};
use nix::fcntl::{Flock, FlockArg};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

const PLACES: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
const LEASE: &str = "lease";

pub(super) struct Workspace {
    parent: File,
    folder: File,
    /// As the target names it.
    pub path: PathBuf,
    owner: (u32, u32),
    lease: Option<Flock<File>>,
}

fn inside(folder: &File, name: impl AsRef<Path>) -> PathBuf {
    Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)
}

fn open_folder(parent: &File, name: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(inside(parent, name))
}

impl Workspace {
    pub fn create(target: Target, id: &str) -> Result<Workspace> {
        let root = File::open(target.path("root")).map_err(|error| target.refusal(&error))?;
        let (owner, name) = (target.owner().context("the process has ended")?, format!("leakline-{id}-{}", target.pid));
        let create = |place: &str| {
            let parent =
                place.split('/').skip(1).try_fold(root.try_clone()?, |parent, name| open_folder(&parent, name))?;
            if fstatvfs(&parent)?.flags().contains(FsFlags::ST_NOEXEC) {
                return Err(io::Error::other("it is mounted noexec"));
            }
            DirBuilder::new().mode(0o700).create(inside(&parent, &name))?;
            let folder = open_folder(&parent, &name)?;
            if folder.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
                return Err(io::Error::other("another user has replaced the folder"));
            }
            let mut made = Workspace { parent, folder, path: Path::new(place).join(&name), owner, lease: None };
            made.lease = Some(Flock::lock(made.add(LEASE, b"")?, FlockArg::LockExclusive).map_err(|(_, error)| error)?);
            made.hand_over(&made.folder).map(|()| made)
        };
        let mut problems = Vec::new();
        let made = PLACES
            .into_iter()
            .find_map(|place| create(place).map_err(|error| problems.push(format!("{place}: {error}"))).ok());
        made.ok_or_else(|| anyhow!("process {} has no folder to load the shim from ({}); mount one that is writable and executable at /tmp", target.pid, problems.join("; ")))
    }

    fn hand_over(&self, file: &File) -> io::Result<()> {
        if file.metadata()?.uid() == self.owner.0 {
            Ok(())
        } else {
            fchown(file, Some(self.owner.0), Some(self.owner.1))
        }
    }

    pub fn add(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let mut file = File::options().write(true).create_new(true).mode(0o700).open(inside(&self.folder, name))?;
        file.write_all(bytes).and_then(|()| self.hand_over(&file)).map(|()| file)
    }

    pub fn remove(&self, name: impl AsRef<Path>) {
        let _ = fs::remove_file(inside(&self.folder, name));
    }

    pub fn lease_path(&self) -> PathBuf {
        self.path.join(LEASE)
    }

    pub fn end_lease(&mut self) {
        self.remove(LEASE);
        self.lease = None;
    }

    fn names(&self) -> Vec<std::ffi::OsString> {
        fs::read_dir(inside(&self.folder, "")).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
    }

    /// Brings the copy of a trace that is being written here up to date. Process files only ever grow.
    pub fn copy_trace(&self, to: &Path) -> io::Result<()> {
        let has_extension =
            |name: &Path, wanted: &[&str]| name.extension().is_some_and(|own| wanted.iter().any(|each| own == *each));
        for name in self.names().into_iter().map(PathBuf::from) {
            let grows = has_extension(&name, &[leakline_trace::PROCESS_EXTENSION]);
            let opened = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(inside(&self.folder, &name));
            let is_theirs =
                |file: &File| file.metadata().is_ok_and(|about| about.is_file() && about.uid() == self.owner.0);
            if let Some(mut source) = opened
                .ok()
                .filter(|file| (grows || has_extension(&name, &leakline_trace::TAIL_EXTENSIONS)) && is_theirs(file))
            {
                let mut options = File::options();
                let mut copy = options
                    .create(true)
                    .write(true)
                    .truncate(!grows)
                    .mode(0o600)
                    .custom_flags(libc::O_NOFOLLOW)
                    .open(to.join(&name))?;
                source.seek(io::SeekFrom::Start(copy.seek(io::SeekFrom::End(0))?))?;
                io::copy(&mut source, &mut copy)?;
            }
        }
        Ok(())
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.names().into_iter().for_each(|name| self.remove(name));
        let _ = fs::remove_dir(inside(&self.parent, self.path.file_name().unwrap_or_default()));
    }
}

/// Whether another `leakline attach` holds the lease that the target knows by this path.
pub(super) fn is_leased(target: Target, path: &Path) -> bool {
    let path = target.path("root").join(path.strip_prefix("/").unwrap_or(path));
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    file.is_ok_and(|file| Flock::lock(file, FlockArg::LockSharedNonblock).is_err())
}
