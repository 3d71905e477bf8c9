//! ssh's settings for one host, and the script that wraps ssh.

use std::ffi::OsString;
use std::io;

use belay_proto::SshCredentials;

use crate::{Folder, OtherSettings, PRIVATE_FILE, PRIVATE_PROGRAM_OR_FOLDER, config_string, shell_word};

const ANY_USER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/any_user.so"));

const FOR_THE_HOST: &str = "\
BatchMode yes
IdentitiesOnly yes
PreferredAuthentications publickey
StrictHostKeyChecking yes
GlobalKnownHostsFile /dev/null
CheckHostIP no
ConnectTimeout 20
ServerAliveInterval 15
";
/// ssh skips these files once it is given one with `-F`. If a setting is repeated, the first value wins.
const USUAL_FILES: &str = "Match all\nInclude ~/.ssh/config /etc/ssh/ssh_config\n";

/// Returns the path of the configuration file.
pub fn configure(
    folder: &Folder,
    host: &str,
    credentials: &SshCredentials,
    others: OtherSettings,
) -> io::Result<String> {
    let file = |name, content| folder.write(name, PRIVATE_FILE, content).map(|path| config_string(&path));
    let config = format!(
        "Match originalhost {}\nIdentityFile {}\nUserKnownHostsFile {}\n{FOR_THE_HOST}{}",
        host.trim_matches(['[', ']']),
        file("identity", &credentials.identity)?,
        file("known_hosts", &credentials.known_hosts)?,
        if others == OtherSettings::Kept { USUAL_FILES } else { "" },
    );
    folder.write("ssh_config", PRIVATE_FILE, config)
}

/// Returns a PATH that begins with the wrapper script, unless ssh is not installed. GIT_SSH_COMMAND would not work,
/// because users set their own, and so does the engine.
pub fn wrap(
    folder: &Folder,
    config: Option<&str>,
    others: OtherSettings,
) -> io::Result<Option<(&'static str, OsString)>> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let Some(ssh) = std::env::split_paths(&path).map(|dir| dir.join("ssh")).find(|file| file.is_file())
    else {
        return Ok(None);
    };
    let ssh = shell_word(&ssh.to_string_lossy());
    let any_user = shell_word(&folder.write("any_user.so", PRIVATE_PROGRAM_OR_FOLDER, ANY_USER)?);
    let config = config.map(|file| format!("-F {}", shell_word(file))).unwrap_or_default();
    // A command of the user's own may answer the prompts, as sshpass does.
    let is_users = others == OtherSettings::Kept
        && ["GIT_SSH", "GIT_SSH_COMMAND"].iter().any(|it| std::env::var_os(it).is_some());
    let batch = if is_users { "" } else { "-o BatchMode=yes" };
    // Without an entry in /etc/passwd, ssh will not even print its version.
    let script = format!(
        "#!/bin/sh\n{ssh} -V 2>/dev/null || export LD_PRELOAD={any_user}\nexec {ssh} {batch} {config} \"$@\"\n"
    );
    folder.write("ssh", PRIVATE_PROGRAM_OR_FOLDER, script)?;
    let mut wrapped = folder.0.path().as_os_str().to_owned();
    wrapped.extend([":".as_ref(), path.as_os_str()]);
    Ok(Some(("PATH", wrapped)))
}
