"""What to type, on each family of distributions. `distribution` is ID, then ID_LIKE, of os-release(5)."""

from collections.abc import Callable, Sequence

_PACKAGES = {
    "bwrap": "bubblewrap",
    "keyring": "gnome-keyring",
    "libseccomp": "libseccomp",
    "podman": "podman catatonit",
    "python": "python3",
    "session bus": "dbus",
}
# Each family's installer, and the packages that it names otherwise.
_FAMILIES = {
    "debian": (
        "apt install",
        {
            "libseccomp": "libseccomp2",
            "podman": "podman catatonit uidmap",
            "session bus": "dbus-user-session",
        },
    ),
    "fedora": ("dnf install", {}),
    "suse": ("zypper install", {"libseccomp": "libseccomp2", "session bus": "dbus-1"}),
    "arch": ("pacman -S", {"python": "python"}),
    "alpine": ("apk add", {}),
}
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}


def install(need: str, distribution: Sequence[str]) -> str:
    for family in distribution:
        if family in _FAMILIES:
            installer, renamed = _FAMILIES[family]
            return f"sudo {installer} {renamed.get(need, _PACKAGES[need])}"
    return f"install {_PACKAGES[need]}"


def user_namespaces(sysctl: Callable[[str], str]) -> str:
    for switch, on in _SWITCHES.items():
        if sysctl(switch) == "0":
            return f"echo {switch}={on} | sudo tee -a /etc/sysctl.d/60-ocomb.conf && sudo sysctl --system"
    if sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        profile = "/etc/apparmor.d/ocomb-bwrap"
        rule = "abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }"
        return f"echo '{rule}' | sudo tee {profile} && sudo apparmor_parser -r {profile}"
    return (
        "cells need Linux 5.12 or later; in a container, allow user namespaces and mounts, and unmask /proc"
    )


def controllers(unified: bool) -> str:
    if not unified:
        return "boot with systemd.unified_cgroup_hierarchy=1"
    return (
        "sudo systemctl edit user@.service, add `[Service]` and `Delegate=cpu memory pids`, and log in again"
    )
