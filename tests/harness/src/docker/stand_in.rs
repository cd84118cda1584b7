//! Images made from this machine's own programs, so that no test needs a registry.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    sync::atomic::Ordering,
};

use super::{Docker, LABEL};
use crate::tool;

impl Docker {
    /// Imports a new image of busybox and `programs`, each with the libraries that it needs, and gives its name.
    ///
    /// A program is a file here and its name in `/bin`, where it replaces busybox's. `changes` are those of
    /// `docker import`, such as `USER 1234`. The file `/image` tells images apart.
    #[track_caller]
    pub fn stand_in(&self, name: &str, programs: &[(&Path, &str)], changes: &[&str]) -> String {
        let folder = format!("image-{}", self.images.fetch_add(1, Ordering::Relaxed));
        let (root, busybox) = (self.sandbox.path(&folder), tool("DRAYMAN_TEST_BUSYBOX", "busybox"));
        ["bin", "tmp"].iter().for_each(|directory| fs::create_dir_all(root.join(directory)).unwrap());
        fs::set_permissions(root.join("tmp"), fs::Permissions::from_mode(0o1777)).unwrap();
        fs::copy(&busybox, root.join("bin/busybox")).unwrap();
        fs::write(root.join("image"), self.name(&folder)).unwrap();
        for (program, name) in programs {
            self.install(program, name, &root);
        }
        let run = |command| self.sandbox.begin(command).wait().ok();
        for applet in run(self.sandbox.command(busybox, &["--list"])).lines() {
            let link = root.join("bin").join(applet);
            if !link.exists() {
                symlink("busybox", link).unwrap();
            }
        }
        let archive = format!("{folder}.tar");
        run(self.sandbox.command("tar", &["--owner=0", "--group=0", "-cf", &archive, "-C", &folder, "."]));

        let (image, label) = (format!("{}:1", self.name(name)), format!("LABEL {LABEL}={}", self.unique));
        let changes = [&label, "ENV PATH=/bin"].into_iter().chain(changes.iter().copied());
        let mut args = vec!["import"];
        args.extend(changes.flat_map(|change| ["--change", change]).chain([archive.as_str(), &image]));
        self.run(&args).ok();
        image
    }

    #[track_caller]
    fn install(&self, program: &Path, name: &str, root: &Path) {
        let installed = root.join("bin").join(name);
        fs::copy(program, &installed).unwrap_or_else(|error| panic!("cannot copy {}: {error}", program.display()));
        fs::set_permissions(&installed, fs::Permissions::from_mode(0o755)).unwrap();
        // It fails, and lists nothing, for a script or a static program.
        let listing = self.sandbox.begin(self.sandbox.command("ldd", &[installed.to_str().unwrap()])).wait().stdout;
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            let copy = root.join(&library[1..]);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(library, copy).unwrap();
        }
    }
}
