/* Preloaded into mpirun, which listens on all addresses whatever its settings say: makes it listen
 * on loopback instead. */
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The ranks do not listen, and a sanitizer in them wants to be loaded first. */
__attribute__((constructor)) static void stay_out_of_children(void) {
    unsetenv("LD_PRELOAD");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the system's are reserved */
int bind(int descriptor, const struct sockaddr *address, socklen_t length) {
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    if (address->sa_family == AF_INET) {
        four = *(const struct sockaddr_in *)(const void *)address;
        four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        return (int)syscall(SYS_bind, descriptor, &four, sizeof four);
    }
    if (address->sa_family == AF_INET6) {
        six = *(const struct sockaddr_in6 *)(const void *)address;
        six.sin6_addr = in6addr_loopback;
        return (int)syscall(SYS_bind, descriptor, &six, sizeof six);
    }
    return (int)syscall(SYS_bind, descriptor, address, length);
}
