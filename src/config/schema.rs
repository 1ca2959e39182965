//! Every directive, declared once: both readers, `-tt`, `migrate`, the man page and the reference come from here.
//!
//! `old` ones are php-fpm's, in the order of its `-tt`; `new` ones are ours. The comments are the manual's text.

use super::Level;
use super::forms::WorkerKind::{Cgi, Fastcgi, Php, Resident, Task};
use super::forms::*;
use super::setting::{Directive, Setting, Slot, section};

const LISTENING: &[WorkerKind] = &[Php, Resident, Fastcgi, Cgi];
const PHP: &[WorkerKind] = &[Php, Resident, Task];
const SERVING_PHP: &[WorkerKind] = &[Php, Resident];
const ORDINARY: &[WorkerKind] = &[Php];
const SCRIPTED: &[WorkerKind] = &[Resident, Task];
const FASTCGI: &[WorkerKind] = &[Fastcgi];
const TASK: &[WorkerKind] = &[Task];

section! { GLOBAL, GlobalSettings {
    /// File that holds the master's process id. It overrides `--pid`.
    old "pid" => pid: String;
    /// File for the error log, or `syslog`.
    old "error_log" => error_log: String = "log/php-fpm.log";
    /// Name that marks our lines in syslog.
    old "syslog.ident" => syslog_ident: String = "php-fpm";
    /// One of auth, authpriv, cron, daemon, ftp, kern, lpr, mail, news, syslog, user, uucp and local0 to local7.
    old "syslog.facility" => syslog_facility: Facility = "daemon";
    /// Accepted for php-fpm's sake. Lines are always written whole.
    old "log_buffering" => log_buffering: bool = "yes";
    /// Least severe level that is logged. Unset, it is `notice`.
    old "log_level" => log_level: Option<Level>;
    /// Wrap log lines at this many bytes, 512 or more. It acts only when set; otherwise lines of up to 64 KiB stay
    /// whole.
    old "log_limit" => log_limit: i32 = "1024";
    /// Time within which crashes are counted for `emergency_restart_threshold`.
    old "emergency_restart_interval" => emergency_restart_interval: Time = "0";
    /// Renew a pool when this many of its workers crash within `emergency_restart_interval`. Both must be set.
    old "emergency_restart_threshold" => emergency_restart_threshold: i32 = "0";
    /// How long a stop waits for running requests. 0 means 30 seconds.
    old "process_control_timeout" => process_control_timeout: Time = "0";
    /// Most workers over all pools. 0 sets no cap.
    old "process.max" => process_max: i32 = "0";
    /// Nice value of the master, from -19 to 20. Needs root.
    old "process.priority" => priority: i32;
    /// Go into the background. `-D` and `-F` override it.
    old "daemonize" => daemonize: bool = "yes";
    /// The workers' limit on open files, and the least for the master. 0 leaves both alone.
    old "rlimit_files" => rlimit_files: i32 = "0";
    /// The master's limit on core files, in bytes. 0 leaves it alone.
    old "rlimit_core" => rlimit_core: CoreLimit = "0";
    /// `epoll` (the default on Linux), `kqueue` (the default on BSD and macOS) or `poll`. `select` means `poll`.
    old "events.mechanism" => mechanism: String;
    /// Time between status reports to systemd. 0 turns them off.
    old "systemd_interval" => systemd_interval: Time = "10s";
    /// Socket for `fpm reload` and the other commands. Unset, it is the pid file's path with the extension `ctl`, or without a pid file an abstract socket.
    new "control.socket" => control_socket: String;
    /// Address that serves metrics, health probes and the dashboard over HTTP. A bare port means 127.0.0.1.
    new "monitor.listen" => monitor_listen: String;
    /// What all managers and their caches may hold together. Above it, the tenants that have been without a worker
    /// longest go to sleep. Unset, it is a quarter of the machine's or the cgroup's memory.
    new "cache.max_memory" => cache_max_memory: SizeOrOff;
    /// Go on without a pool that has a mistake or cannot start. At a reload it keeps its old settings.
    new "skip_broken_pools" => skip_broken_pools: bool = "no";
    /// With `json`, each log line is one object.
    new "log.format" => log_format: LogStyle = "text";
    /// Socket of the syslog daemon.
    new "syslog.socket" => syslog_socket: String = "/dev/log";
}}

section! { POOL, PoolSettings {
    /// Directory that this pool's relative paths start from.
    old "prefix" => prefix: String;
    /// Name or number of the user that workers run as. Required when the master is root, and ignored otherwise.
    old "user" => user: String;
    /// Name or number of the workers' group. Unset, it is the user's own.
    old "group" => group: String;
    /// Where FastCGI requests arrive: a socket's path, `HOST:PORT`, `[IPV6]:PORT`, or a bare port for every address.
    /// Required.
    old "listen" for LISTENING => listen: String;
    /// Connections that the kernel queues. -1 is the kernel's maximum.
    old "listen.backlog" for LISTENING => backlog: i32 = "-1";
    /// Users that an ACL admits to the unix socket, separated by commas. An ACL replaces `listen.owner` and
    /// `listen.group`.
    old "listen.acl_users" for LISTENING => acl_users: CommaList;
    /// Groups that an ACL admits to the unix socket, separated by commas.
    old "listen.acl_groups" for LISTENING => acl_groups: CommaList;
    /// Owner of the unix socket. A name also sets the group.
    old "listen.owner" for LISTENING => listen_owner: String;
    /// Group of the unix socket.
    old "listen.group" for LISTENING => listen_group: String;
    /// Permissions of the unix socket. Unset, they are 0660.
    old "listen.mode" for LISTENING => listen_mode: Permissions;
    /// Addresses and CIDR networks that may connect over TCP, separated by commas. Unset, all may. A wrong entry
    /// admits nobody.
    old "listen.allowed_clients" for LISTENING => allowed_clients: CommaList;
    /// Nice value of the workers, from -19 to 20. Needs root.
    old "process.priority" => priority: i32;
    /// Let workers dump core and be traced after they change user.
    old "process.dumpable" => dumpable: bool = "no";
    /// Keep a fixed number of workers, keep some spare, start them only for waiting requests, or let the pool size itself. Required.
    old "pm" => pm: PmMode;
    /// Most workers, and so most requests served at once. Required, except in an auto pool, where it is a cap and 0 means 1024.
    old "pm.max_children" => max_children: i32 = "0";
    /// Workers that a dynamic pool starts with. 0 means midway between the two spare limits.
    old "pm.start_servers" => start_servers: i32 = "0";
    /// Fewest idle workers. Required in a dynamic pool.
    old "pm.min_spare_servers" => min_spare: i32 = "0";
    /// Most idle workers. Required in a dynamic pool.
    old "pm.max_spare_servers" => max_spare: i32 = "0";
    /// Most spare workers that a dynamic pool starts at once.
    old "pm.max_spawn_rate" => max_spawn_rate: i32 = "32";
    /// How long a worker of an ondemand or auto pool may stay idle.
    old "pm.process_idle_timeout" => idle_timeout: IdleTime = "10s";
    /// Replace a worker after this many requests. 0 means never.
    old "pm.max_requests" => max_requests: i32 = "0";
    /// Script name that answers with the status page.
    old "pm.status_path" => status_path: String;
    /// A second FastCGI address, for status and ping alone. Without `pm.status_path`, the status is at `/` there.
    old "pm.status_listen" => status_listen: String;
    /// Script name that answers with `ping.response`.
    old "ping.path" => ping_path: String;
    /// Body of the answer to a ping.
    old "ping.response" => ping_response: String = "pong";
    /// File that gets a line for each request.
    old "access.log" => access_log: String;
    /// Layout of a line in the access log.
    old "access.format" => access_format: String = "%R - %u %t \"%m %r\" %s";
    /// Paths to leave out of the access log, such as health checks.
    old "access.suppress_path" => suppress_path: SuppressedPaths;
    /// File that gets the stack of each slow request.
    old "slowlog" => slowlog: String;
    /// A request that runs this long is slow. 0 turns the slowlog off.
    old "request_slowlog_timeout" => slowlog_timeout: Time = "0";
    /// Most frames in a logged stack.
    old "request_slowlog_trace_depth" => trace_depth: i32 = "20";
    /// Kill a worker whose request has run this long. 0 means never.
    old "request_terminate_timeout" => terminate_timeout: Time = "0";
    /// Count shutdown functions and work after `fastcgi_finish_request()` towards that limit.
    old "request_terminate_timeout_track_finished" => track_finished: bool = "no";
    /// The workers' limit on open files. 0 leaves it alone.
    old "rlimit_files" => rlimit_files: i32 = "0";
    /// The workers' limit on core files, in bytes. 0 leaves it alone.
    old "rlimit_core" => rlimit_core: CoreLimit = "0";
    /// Root directory of the workers. It may begin with `$prefix`. Needs root.
    old "chroot" => chroot: String;
    /// Directory that workers start in, inside the chroot if there is one.
    old "chdir" => chdir: String;
    /// Copy what workers write to stdout and stderr into the error log.
    old "catch_workers_output" => catch_output: bool = "no";
    /// Mark each copied line with its pool and process.
    old "decorate_workers_output" => decorate_output: bool = "yes";
    /// Keep the master's environment from the workers.
    old "clear_env" => clear_env: bool = "yes";
    /// Endings that a script's name may have, separated by blanks. Empty allows all, which is the default in `cgi` and
    /// `fastcgi` pools.
    old "security.limit_extensions" for LISTENING => limit_extensions: BlankList = ".php .phar";
    /// AppArmor hat that workers change to.
    old "apparmor_hat" => apparmor_hat: String;
    /// The workers' environment. A value of `$NAME` copies that variable from the master.
    old "env" => env: Environment;
    /// php.ini settings that scripts may still change.
    old "php_value" for PHP => php_value: PhpValues;
    /// The same for switches.
    old "php_flag" for PHP => php_flag: PhpFlags;
    /// php.ini settings that scripts cannot change.
    old "php_admin_value" for PHP => php_admin_value: PhpAdminValues;
    /// The same for switches.
    old "php_admin_flag" for PHP => php_admin_flag: PhpAdminFlags;
    /// PHP version of this pool, such as `8.4`. That version's php-fpm must be installed.
    new "php.version" for PHP => php_version: String;
    /// Path of the `php-fpm`, `php-cgi` or `php` whose PHP this pool runs, in place of `php.version`.
    new "php.binary" for PHP => php_binary: String;
    /// How long an old worker may go on with its request after a reload.
    new "pm.drain_timeout" => drain_timeout: Time = "1h";
    /// Answer 503 to a request that has waited this long for a worker.
    new "pm.max_queue_time" => max_queue_time: TimeOrOff = "off";
    /// Under overload, let the queue grow, or answer the oldest requests with 503. An auto pool sheds by default, and the others queue.
    new "pm.overload" => overload: OverloadMode;
    /// Replace a worker whose private memory is above this after a request.
    new "pm.max_memory" => max_memory: SizeOrOff = "off";
    /// Free PHP and its caches when they have had no worker for this long.
    new "pm.cache_idle_timeout" => cache_idle_timeout: TimeOrOff = "off";
    /// Ping and readiness fail when requests wait and none has finished for this long.
    new "pm.wedged_after" => wedged_after: Time = "30s";
    /// Most memory of the pool: its workers, all that they start, and its caches. Needs a delegated cgroup, as all limits do.
    new "limit.memory" => limit_memory: SizeOrOff = "off";
    /// Most cores that they may use together, such as `0.5`.
    new "limit.cpu" => limit_cpu: CoresOrOff = "off";
    /// Most processes and threads among them. The manager takes one, and each worker two.
    new "limit.processes" => limit_processes: CountOrOff = "off";
    /// Drop a client that makes no progress for this long while a body or a reply is under way.
    new "request_stall_timeout" for LISTENING => stall_timeout: TimeOrOff = "120s";
    /// File for what workers write to stdout and stderr. It implies `catch_workers_output`.
    new "output.log" => output_log: String;
    /// What a worker runs: the requested PHP script, one PHP script that stays booted, PHP tasks, a FastCGI program,
    /// or the requested CGI program.
    new "worker.kind" => kind: WorkerKind = "php";
    /// The PHP script that each worker boots, inside the chroot if there is one. Required.
    new "worker.script" for SCRIPTED => script: String;
    /// The program and its arguments. Words are quoted as in a shell, but no shell runs. Required.
    new "worker.command" for FASTCGI => command: CommandLine;
    /// Reload the pool when a file changes that matches one of these absolute glob patterns, as the master sees them.
    /// A directory stands for all files below it, except hidden ones.
    new "worker.watch" => watch: AnyList;
    /// At a reload or upgrade, compile the files that the old opcache held before the new workers take requests.
    new "warmup.opcache" for PHP => warmup_opcache: bool = "yes";
    /// Paths or whole URLs that a new generation must answer below 500 before it takes requests.
    new "warmup.urls" for SERVING_PHP => warmup_urls: BlankList;
    /// The front controller that answers `warmup.urls`, inside the chroot if there is one.
    new "warmup.script" for ORDINARY => warmup_script: String;
    /// Users who may run `status`, `ping`, `trace` and `reload` for this pool. Their reload reads no configuration.
    new "control.users" => control_users: AnyList;
    /// Task pools that this pool's scripts may send tasks to.
    new "task.pools" for PHP => task_pools: AnyList;
    /// Most tasks that may wait.
    new "task.max_queue" for TASK => max_queue: i32 = "1024";
    /// Who gets a request: the worker that went idle last, each in turn, or the one that `dispatch.key` picks.
    new "dispatch.mode" for LISTENING => dispatch_mode: DispatchMode = "idle";
    /// A FastCGI parameter such as `HTTP_X_ROOM`, or `cookie:NAME`. Required with `affinity`.
    new "dispatch.key" for LISTENING => dispatch_key: String;
}}
