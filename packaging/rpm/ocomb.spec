# packaging/stage compiles the bytecode, and the private libraries arrive built.
%global debug_package %{nil}
%global _build_id_links none
%global __brp_python_bytecompile %{nil}
%global __brp_mangle_shebangs %{nil}
# They offer nothing to other packages. What they and ocomb need of the distribution is what
# packaging/stage printed; rpm has no plainer way to learn a requirement from the build.
%global __provides_exclude_from ^/usr/lib/ocomb/
%global __requires_exclude_from ^/usr/lib/ocomb/lib/.*-info
%global __script_requires cat %{_builddir}/ocomb.requires

Name:           ocomb
Version:        0.2.1
Release:        1%{?dist}
Summary:        Leave AI agents working unattended
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  python3 >= 3.11 python3-packaging python3-pip
# An offer: packaging/stage takes each installed library that is new enough.
BuildRequires:  python3-aiohttp python3-click python3-cryptography python3-keyring python3-pynacl
BuildRequires:  python3-pystemd python3-tomlkit
Requires:       bubblewrap >= 0.8 dbus-daemon git-core libseccomp systemd util-linux
Recommends:     gnome-keyring
Suggests:       minisign podman polkit

%description
Each piece of an agent's work runs in a sandbox, without your keys, on a staged
view of the project. Its changes are inspected, then landed with a signed
receipt or held for you in one inbox.

%prep
%setup -q

%install
packaging/stage %{buildroot} >borrowed
{
    /usr/bin/python3 -c 'import sysconfig; print("python(abi) =", sysconfig.get_python_version())'
    awk '{ sub(/(\.0)+$/, "", $2); print "python3dist(" $1 ") >= " $2 }' borrowed
} >%{_builddir}/ocomb.requires

%post
/usr/lib/ocomb/hook installed

%preun
[ "$1" != 0 ] || /usr/lib/ocomb/hook removing

%files
%license LICENSE
/usr/bin/ocomb
/usr/lib/ocomb
/usr/lib/systemd/user/ocomb*
/usr/share/bash-completion/completions/ocomb
/usr/share/dbus-1/interfaces/org.opencomb.*
/usr/share/doc/ocomb
/usr/share/fish/vendor_completions.d/ocomb.fish
/usr/share/man/man?/*
/usr/share/ocomb
/usr/share/zsh/*/_ocomb

%changelog
* Wed Jan 06 2027 The ocomb maintainers - 0.2.1-1
- See CHANGELOG.md

* Mon Jan 04 2027 The ocomb maintainers - 0.2.0-1
- See CHANGELOG.md

* Sat Jan 02 2027 The ocomb maintainers - 0.1.0-1
- First release
