AC_INIT([sample], [1.0])
AC_PROG_CC
AC_CHECK_HEADERS([fcntl.h limits.h sys/mman.h sys/socket.h windows.h])
AC_CHECK_FUNCS([mmap strlcpy getrandom memfd_create])
AC_CHECK_TYPES([ssize_t, uint64_t])
AC_CHECK_SIZEOF([long])
AC_SEARCH_LIBS([cos], [m])
grep HAVE_ confdefs.h
