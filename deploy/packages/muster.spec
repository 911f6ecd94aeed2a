# Packages the tarball of scripts/package, which fills in the version and puts this file in it: rpmbuild -tb TARBALL
Name:           muster
Version:        @VERSION@
Release:        @REVISION@%{?dist}
Summary:        Batch scheduler for HPC and GPU clusters (commands)
License:        MIT OR Apache-2.0
Source0:        %{name}-%{version}-linux-%{_target_cpu}.tar.gz

# The programs come stripped, and the manual pages compressed.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global about Muster takes Slurm's configuration, job scripts and commands, and keeps its\
state on three or five replicas.

%description
%{about}
This package has the muster command, which sets a cluster up and runs it.

%package agent
Summary:        Batch scheduler for HPC and GPU clusters (agent)
Requires:       muster
Requires(post,preun): systemd

%description agent
%{about}
This package has the daemon of every host, which runs jobs and serves commands.

%package controller
Summary:        Batch scheduler for HPC and GPU clusters (controller)
Requires:       muster-agent
Requires(post,preun): systemd

%description controller
%{about}
This package has the replica's daemon, alert rules and a dashboard.

%package slurm
Summary:        Batch scheduler for HPC and GPU clusters (Slurm's command names)
BuildArch:      noarch
Requires:       muster >= %{version}-%{release}
Conflicts:      slurm
Conflicts:      slurm-contribs

%description slurm
%{about}
This package makes sbatch, srun, squeue and the others run Muster.

%prep
%setup -q

%install
for part in muster muster-agent muster-controller muster-slurm; do
    DESTDIR=%{buildroot} PREFIX=%{_prefix} ./install $part
    find $part ! -type d -printf '%{_prefix}/%%P\n' | sed 's,^%{_prefix}/share/\(doc\|man\)/,%%doc &,' >$part.files
    find $part -type d -path '*/share*/muster*' -printf '%%%%dir %{_prefix}/%%P\n' >>$part.files
done

# Nothing is started or restarted: a new host has no identity yet, and an upgrade has an order.
%post agent
[ ! -d /run/systemd/system ] || systemctl daemon-reload

%post controller
systemd-sysusers muster.conf
[ ! -d /run/systemd/system ] || systemctl daemon-reload

%preun agent
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl stop muster-agent.service
    systemctl disable muster-agent.service
fi

%preun controller
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl stop muster-controller.service
    systemctl disable muster-controller.service
fi

%files -f muster.files

%files agent -f muster-agent.files

%files controller -f muster-controller.files

%files slurm -f muster-slurm.files
