# shellcheck shell=bash
debian cpio g++-aarch64-linux-gnu kmod
guest=$TOOLS/guest

# Unpacks Debian's packages for an architecture into a folder, without their dependencies.
unpack() {
    local folder=$1 arch=$2 state=$guest/apt-$2 deb
    shift 2
    [ ! -d "$folder" ] || return 0
    local apt=(-o "APT::Architecture=$arch" -o "APT::Architectures::=$arch" -o "Dir::State::Lists=$state/lists"
        -o "Dir::Cache=$state/cache" -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)")
    rm -rf "$folder.partial" "$state/debs"
    mkdir -p "$state"/{lists,cache/archives}/partial "$state/debs"
    apt-get "${apt[@]}" update -qq
    # A kernel's package only names the current version's.
    local kernels
    mapfile -t kernels < <(apt-cache "${apt[@]}" depends "$@" | awk '/Depends: linux-image/ {print $2}')
    (cd "$state/debs" && apt-get "${apt[@]}" download -qq "$@" "${kernels[@]}")
    for deb in "$state"/debs/*.deb; do dpkg-deb -x "$deb" "$folder.partial"; done
    rm -r "$state/debs"
    mv "$folder.partial" "$folder"
}

# Installing QEMU would remove a newer qemu-utils, so it is unpacked with the libraries that are missing.
if [ ! -d "$guest/qemu" ]; then
    qemu=(qemu-system-arm qemu-system-common qemu-system-data qemu-system-x86 seabios)
    mapfile -t missing < <(apt-get install --simulate --no-install-recommends --no-upgrade "${qemu[@]}" | awk '/^Inst lib/ {print $2}')
    unpack "$guest/qemu" "$(dpkg --print-architecture)" "${qemu[@]}" "${missing[@]}"
fi

for arch in amd64 arm64; do
    unpack "$guest/$arch" $arch bash-static busybox-static linux-image-cloud-$arch
done
