<?php
// What a tenant's script can do with the descriptors and memory of its own worker. The numbers are those of 64-bit Linux.

const SOL_SOCKET_ = 1, SO_TYPE_ = 3, SO_LINGER_ = 13, SO_ACCEPTCONN_ = 30, SO_TIMESTAMPING_ = 37;
const UNIX = 1, INET = 2, STREAM = 1, SEQPACKET = 5, DONTWAIT = 0x40;

function libc(): FFI
{
    static $libc;
    return $libc ??= FFI::cdef('
        struct iovec { const char *base; size_t length; };
        struct msghdr { void *name; int name_length; struct iovec *parts; size_t count; char *control; size_t control_length; int flags; };
        long sendmsg(int, struct msghdr *, int); long send(int, const char *, size_t, int); long recv(int, char *, size_t, int);
        int socket(int, int, int); int socketpair(int, int, int, int *); int bind(int, const char *, int); int listen(int, int);
        int connect(int, const char *, int); int accept(int, void *, void *); int getsockname(int, char *, int *); int shutdown(int, int);
        int getsockopt(int, int, int, int *, int *); int setsockopt(int, int, int, const char *, int);
        int close(int); int fcntl(int, int, long); int ftruncate(int, long); long write(int, const char *, size_t);
        int memfd_create(const char *, int); int eventfd(int, int); int epoll_ctl(int, int, int, const char *);
        void *memcpy(size_t, const char *, size_t); size_t memmem(size_t, size_t, const char *, size_t);
    ');
}

function buffer(string $bytes): FFI\CData
{
    $buffer = libc()->new('char[' . (strlen($bytes) + 1) . ']');
    FFI::memcpy($buffer, $bytes, strlen($bytes));
    return $buffer;
}

function option(int $fd, int $name): ?int
{
    [$value, $length] = [libc()->new('int[1]'), libc()->new('int[1]')];
    $length[0] = 4;
    return libc()->getsockopt($fd, SOL_SOCKET_, $name, $value, $length) === 0 ? $value[0] : null;
}

/** What each open descriptor refers to, by its number. */
function descriptors(): array
{
    $numbers = array_filter(scandir('/proc/self/fd'), 'is_numeric');
    return array_filter(array_combine($numbers, array_map(fn ($fd) => @readlink("/proc/self/fd/$fd"), $numbers)));
}

function find(callable $test): array
{
    return array_keys(array_filter(descriptors(), $test, ARRAY_FILTER_USE_BOTH));
}

/** The channel to the master, in a pool that has no access log. */
function channel(): int
{
    static $channel;
    return $channel ??= find(fn ($_, $fd) => option($fd, SO_TYPE_) === SEQPACKET)[0];
}

function listeners(): array
{
    return find(fn ($_, $fd) => option($fd, SO_ACCEPTCONN_) === 1);
}

/** The start and length of each mapping whose line in /proc matches. */
function mappings(string $pattern): array
{
    $ranges = array_map(fn ($line) => sscanf($line, '%x-%x'), preg_grep($pattern, file('/proc/self/maps')));
    return array_map(fn ($range) => [$range[0], $range[1] - $range[0]], $ranges);
}

/** Overwrites the scoreboard and the slot table with what `$bytes` gives for a length. */
function scribble(callable $bytes): void
{
    static $pages;
    foreach ($pages ??= mappings('/memfd:fpm/') ?: throw new Error('no scoreboard') as [$start, $length]) {
        libc()->memcpy($start, $bytes($length), $length);
    }
}

function transmit(int $socket, string $bytes, array $fds = []): void
{
    $control = $fds ? pack('Qll', 16 + 4 * count($fds), SOL_SOCKET_, 1) . pack('l*', ...$fds) : '';
    [$data, $rights] = [buffer($bytes), buffer($control)];
    [$part, $header] = [libc()->new('struct iovec'), libc()->new('struct msghdr')];
    [$part->base, $part->length] = [FFI::addr($data[0]), strlen($bytes)];
    [$header->parts, $header->count] = [FFI::addr($part), 1];
    [$header->control, $header->control_length] = [FFI::addr($rights[0]), strlen($control)];
    // A user may have only so many descriptors in flight, and other tests run as this one.
    while (libc()->sendmsg($socket, FFI::addr($header), 0) < 0) {
        usleep(1000);
    }
}

function report(string $packet, array $fds = []): void
{
    transmit(channel(), $packet, $fds);
}

/** Waits for the master's answer. */
function answer(): string
{
    $room = libc()->new('char[65536]');
    return FFI::string($room, max(0, libc()->recv(channel(), $room, 65536, 0)));
}

/** Sealed memory, in which long messages travel. */
function parcel(string $bytes, int $length): int
{
    $fd = libc()->memfd_create('parcel', 2);
    libc()->write($fd, $bytes, strlen($bytes));
    libc()->ftruncate($fd, $length);
    libc()->fcntl($fd, 1033, 2 | 4 | 8);
    return $fd;
}

function unix_pair(): array
{
    libc()->socketpair(UNIX, STREAM, 0, $ends = libc()->new('int[2]'));
    return [$ends[0], $ends[1]];
}

/** Both ends of a loopback connection. */
function tcp_pair(): array
{
    [$listener, $near] = [libc()->socket(INET, STREAM, 0), libc()->socket(INET, STREAM, 0)];
    [$address, $length] = [buffer(pack('SnNx8', INET, 0, ip2long('127.0.0.1'))), libc()->new('int[1]')];
    $length[0] = 16;
    libc()->bind($listener, $address, 16);
    libc()->listen($listener, 1);
    libc()->getsockname($listener, $address, $length);
    libc()->connect($near, $address, 16);
    $far = libc()->accept($listener, null, null);
    libc()->close($listener);
    return [$near, $far];
}

/** A socket whose last close blocks for ten minutes, because its peer reads nothing. */
function lingering_socket(): int
{
    [$near] = tcp_pair();
    while (libc()->send($near, str_repeat('x', 65536), 65536, DONTWAIT) > 0);
    libc()->setsockopt($near, SOL_SOCKET_, SO_LINGER_, pack('ll', 1, 600), 8);
    return $near;
}

function vanish(): void
{
    posix_kill(getmypid(), 9);
}

/** Tells the test, once, that the deed is done. */
function done(): void
{
    static $said;
    $said ??= touch(__DIR__ . '/../tmp/done');
}

/** Stays for good. */
function hold(): never
{
    done();
    while (true) {
        sleep(60);
    }
}
