//! Makes a task's directory its root, with the host's system directories mounted read-only inside.
//!
//! The task has been able to write there in an earlier run. So nothing is made on disk but entries of the directory
//! itself, and one that is already there is used only if it is just what would have been made.

use std::{
    env,
    ffi::CStr,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use rustix::{
    fs::{CWD, Mode},
    io::Errno,
    mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags},
    process::{pivot_root, umask},
};

use super::{Isolation, failed};
use crate::procfs;

const SYSTEM: [&str; 8] = ["bin", "etc", "lib", "lib32", "lib64", "libx32", "sbin", "usr"];
/// Where `resolv.conf` usually leads. With the whole directory, the task sees the file when it is replaced.
const RESOLVERS: [&str; 2] = ["run/resolvconf", "run/systemd/resolve"];
const RESOLV_CONF: &str = "/etc/resolv.conf";
const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
const HARMLESS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
const INERT: MountFlags = HARMLESS.union(MountFlags::NOEXEC);

/// The caller must have a mount namespace of its own.
pub fn enter(Isolation { task_dir, shared_dir, hidden, .. }: &Isolation) -> io::Result<()> {
    umask(Mode::from_raw_mode(0o022));
    bind(task_dir, task_dir)?;
    env::set_current_dir(task_dir)?;
    bind(shared_dir, mount_point("alloc")?)?;
    SYSTEM.into_iter().try_for_each(show_system_directory)?;
    add_kernel_filesystems()?;
    add_devices()?;
    new_filesystem("tmpfs", mount_point("run")?, INERT, c"mode=755,size=64k")?;
    for resolver in RESOLVERS.map(Path::new).into_iter().filter(|path| Path::new("/").join(path).is_dir()) {
        fs::create_dir_all(resolver)?;
        bind(&Path::new("/").join(resolver), resolver)?;
    }
    let resolv_conf = mount::open_tree(CWD, RESOLV_CONF, OpenTreeFlags::OPEN_TREE_CLONE);

    // This stacks the old root on the new, so it needs no directory to be put in.
    pivot_root(".", ".").map_err(failed("change its root"))?;
    mount::unmount(".", UnmountFlags::DETACH).map_err(failed("let go of the host's root"))?;
    env::set_current_dir("/")?;

    if let Ok(file) = resolv_conf
        && !Path::new(RESOLV_CONF).exists()
    {
        // The link leads somewhere that the task lacks. Unlike `mount`, this call covers the link itself.
        mount::move_mount(file, "", CWD, RESOLV_CONF, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .map_err(failed("mount /etc/resolv.conf"))?;
    }
    restrict_mounts()?;
    let mut in_sight = hidden.iter().filter(|path| is_beneath(path, &SYSTEM) && path.is_dir());
    in_sight.try_for_each(|path| new_filesystem("tmpfs", path, INERT | MountFlags::RDONLY, c"mode=555,size=4k"))
}

fn show_system_directory(name: &str) -> io::Result<()> {
    let host = Path::new("/").join(name);
    match fs::read_link(&host) {
        Ok(target) if fs::read_link(name).is_ok_and(|earlier| earlier == target) => Ok(()),
        Ok(target) => symlink(target, name).map_err(failed(format_args!("link {}", host.display()))),
        Err(_) if host.is_dir() => mount::mount_bind_recursive(&host, mount_point(name)?)
            .map_err(failed(format_args!("mount {}", host.display()))),
        Err(_) => Ok(()),
    }
}

fn add_kernel_filesystems() -> io::Result<()> {
    // Process 1 is root's, and still has the host's mounts.
    new_filesystem("proc", mount_point("proc")?, INERT, c"hidepid=2")?;
    match new_filesystem("sysfs", mount_point("sys")?, INERT | MountFlags::RDONLY, c"") {
        // A container may be refused it, and few programs miss it.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        mounted => mounted,
    }
}

fn add_devices() -> io::Result<()> {
    let dev = mount_point("dev")?;
    new_filesystem("tmpfs", dev, INERT, c"mode=755,size=64k")?;
    for device in DEVICES.map(|name| dev.join(name)).iter().filter(|path| Path::new("/").join(path).exists()) {
        File::create(device)?;
        bind(&Path::new("/").join(device), device)?;
    }
    DEVICE_LINKS.into_iter().try_for_each(|(name, target)| symlink(target, dev.join(name)))?;
    let (shm, pts) = (dev.join("shm"), dev.join("pts"));
    [&shm, &pts].into_iter().try_for_each(fs::create_dir)?;
    new_filesystem("tmpfs", &shm, HARMLESS, c"mode=1777,size=64m")?;
    new_filesystem("devpts", &pts, MountFlags::NOSUID | MountFlags::NOEXEC, c"newinstance,ptmxmode=666,mode=620")
}

/// One at a time, since a recursive bind takes no flags, and `mount_setattr` needs Linux 5.12.
fn restrict_mounts() -> io::Result<()> {
    for procfs::Mount { point, options, .. } in procfs::mounts()? {
        let mut flags = MountFlags::BIND | HARMLESS;
        if is_beneath(&point, &SYSTEM) || is_beneath(&point, &["run"]) {
            flags |= MountFlags::RDONLY;
        } else if point != Path::new("/") && point != Path::new("/alloc") {
            continue;
        }
        for (option, flag) in [("ro", MountFlags::RDONLY), ("noexec", MountFlags::NOEXEC)] {
            flags |= if options.split(',').any(|had| had == option) { flag } else { MountFlags::empty() };
        }
        match mount::mount_remount(&point, flags, "") {
            // Another mount covers it.
            Err(Errno::NOENT | Errno::NOTDIR) => {}
            Err(Errno::INVAL) if point.components().count() > 2 => {}
            restricted => restricted.map_err(failed(format_args!("restrict {}", point.display())))?,
        }
    }
    Ok(())
}

fn is_beneath(path: &Path, names: &[&str]) -> bool {
    path.strip_prefix("/").is_ok_and(|path| names.iter().any(|name| path.starts_with(name)))
}

fn mount_point(name: &str) -> io::Result<&Path> {
    match fs::create_dir(name) {
        Err(_) if fs::symlink_metadata(name).is_ok_and(|found| found.is_dir() && found.uid() == 0) => {}
        made => made.map_err(failed(format_args!("make /{name}")))?,
    }
    Ok(Path::new(name))
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    mount::mount_bind(source, target).map_err(failed(format_args!("mount {}", source.display())))
}

fn new_filesystem(kind: &str, target: &Path, flags: MountFlags, options: &CStr) -> io::Result<()> {
    mount::mount(kind, target, kind, flags, options)
        .map_err(failed(format_args!("mount {kind} on {}", target.display())))
}
