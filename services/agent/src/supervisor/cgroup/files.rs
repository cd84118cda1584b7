//! A cgroup's control files. Errors name the file.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use rustix::io::Errno;

use super::Controller;

pub fn about(path: &Path, error: io::Error) -> io::Error {
    let kind = if is_gone(&error) { io::ErrorKind::NotFound } else { error.kind() };
    io::Error::new(kind, format!("{}: {error}", path.display()))
}

/// A cgroup that is removed while in use answers that there is no such device.
pub fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || Errno::from_io_error(error) == Some(Errno::NODEV)
}

pub fn make(directory: &Path) -> io::Result<()> {
    match fs::create_dir(directory) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(about(directory, error)),
        _ => Ok(()),
    }
}

pub fn read(directory: &Path, name: &str) -> io::Result<String> {
    let path = directory.join(name);
    fs::read_to_string(&path).map_err(|error| about(&path, error))
}

pub fn number(directory: &Path, name: &str) -> io::Result<u64> {
    read(directory, name)?.trim().parse().map_err(|error| about(&directory.join(name), io::Error::other(error)))
}

/// From the text of a file of `name number` lines.
pub fn field(text: &str, name: &str) -> io::Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.ok_or_else(|| io::Error::other(format!("its cgroup does not count {name}")))
}

pub fn write(directory: &Path, name: &str, value: impl Display) -> io::Result<()> {
    let path = directory.join(name);
    let file = File::options().write(true).open(&path);
    file.and_then(|mut file| file.write_all(value.to_string().as_bytes())).map_err(|error| about(&path, error))
}

/// For what not every kernel has.
pub fn write_if_present(directory: &Path, name: &str, value: impl Display) -> io::Result<()> {
    write(directory, name, value).or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
}

/// Gives the children of a version 2 cgroup these controllers, all or none.
pub fn enable(directory: &Path, controllers: impl Iterator<Item = Controller>) -> io::Result<()> {
    let changes: Vec<_> = controllers.map(|controller| format!("+{}", controller.name())).collect();
    write(directory, "cgroup.subtree_control", changes.join(" "))
}

/// Leaves out the processes of other PID namespaces, which are listed as 0.
pub fn members(directory: &Path) -> io::Result<Vec<i32>> {
    Ok(read(directory, "cgroup.procs")?.lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect())
}
