//! `procx install`, which an init container runs to put the worker beside a user's image.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, process::ExitCode};

use crate::{
    Error, ErrorKind, Result,
    cli::{Command, Invocation},
};

pub const COMMAND: Command = Command {
    name: "install",
    usage: "DIR",
    summary: "Copy this binary to DIR/procx, for any user to run.",
    groups: &[],
    seconds: &[],
    run: |invocation| Box::pin(async move { run(&invocation) }),
};

fn run(invocation: &Invocation) -> Result<ExitCode> {
    let [folder] = &invocation.words[..] else {
        return Err(Error::new(ErrorKind::Settings, "procx install takes one folder"));
    };
    let installed = install(Path::new(folder));
    installed.map_err(|error| {
        Error::permanent(error).context(format_args!("cannot install in {}", folder.display()))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The copy is renamed into place, so it is never seen half written and may replace a running one.
fn install(folder: &Path) -> io::Result<()> {
    // Without /proc, the name that it was started by is all there is to go on.
    let binary = std::env::current_exe()
        .or_else(|error| std::env::args_os().next().map(Into::into).ok_or(error))?;
    fs::create_dir_all(folder)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut fs::File::open(binary)?, copy.as_file_mut())?;
    copy.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
    copy.persist(folder.join("procx"))?;
    Ok(())
}
