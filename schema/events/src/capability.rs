//! Linux capabilities, as jobs ask for them and nodes allow them.

/// In lower case without `cap_`, with `all` for every one of them.
pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    "all audit_control audit_read audit_write block_suspend bpf checkpoint_restore chown dac_override dac_read_search \
        fowner fsetid ipc_lock ipc_owner kill lease linux_immutable mac_admin mac_override mknod net_admin \
        net_bind_service net_broadcast net_raw perfmon setfcap setgid setpcap setuid sys_admin sys_boot sys_chroot \
        sys_module sys_nice sys_pacct sys_ptrace sys_rawio sys_resource sys_time sys_tty_config syslog wake_alarm"
        .split(' ')
}

/// `CAP_NET_RAW` and `net_raw` are the same.
pub fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    name.strip_prefix("cap_").unwrap_or(&name).to_owned()
}

pub fn is_known(name: &str) -> bool {
    let name = plain(name);
    names().any(|known| known == name)
}
