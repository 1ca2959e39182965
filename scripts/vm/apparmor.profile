# It allows nearly everything, so that the hat's one denial is all that differs.
abi <abi/3.0>,

profile fpm /usr/lib/fpm/fpm flags=(attach_disconnected) {
  capability,
  file,
  network,
  ptrace,
  signal,
  unix,
  change_profile -> fpm//*,

  ^tenant flags=(attach_disconnected) {
    file,
    network,
    ptrace (readby) peer=fpm,
    signal,
    unix,
    deny /run/checks/secret r,
  }
}
