// Preloaded into an ssh that refuses to start because its uid is not in /etc/passwd, which a pod with a read-only
// root cannot fix. It is linked against no C library, so that it loads under glibc and musl alike.

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

struct passwd *getpwuid(uid_t uid) {
  static struct passwd user;
  char *home = getenv("HOME");
  user.pw_name = "runner";
  user.pw_passwd = "x";
  user.pw_uid = uid;
  user.pw_gid = getgid();
  user.pw_gecos = "";
  user.pw_dir = home ? home : "/";
  user.pw_shell = "/bin/sh";
  return &user;
}
