# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_fpm_global_optspecs
    string join \n c/php-ini= n/no-php-ini d/define= e/profile-info i/info m/modules v/version y/fpm-config= p/prefix= g/pid= t/test D/daemonize F/nodaemonize O/force-stderr R/allow-to-run-as-root control= all h/help
end

function __fish_fpm_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_fpm_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_fpm_using_subcommand
    set -l cmd (__fish_fpm_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c fpm -n "__fish_fpm_needs_command" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_needs_command" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_needs_command" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_needs_command" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_needs_command" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_needs_command" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_needs_command" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_needs_command" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_needs_command" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_needs_command" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_needs_command" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_needs_command" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_needs_command" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_needs_command" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_needs_command" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_needs_command" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_needs_command" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_needs_command" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "start" -d 'Start in the background, and wait until the pools are ready'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "stop" -d 'Finish the running and waiting requests, then stop'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "restart" -d 'Stop, then start with the same flags'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "reload" -d 'Read the configuration again and renew the workers, losing no request'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "upgrade" -d 'Replace the running master with the installed program, losing no request'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "status" -d 'Show the pools and their running requests'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "ping" -d 'Exit with 0 if the pools can serve requests'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "trace" -d 'Print the PHP stack of every busy worker'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "engines" -d 'List the PHP versions that this program can run, each with its php-fpm'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "migrate" -d 'Rewrite a php-fpm configuration as fpm.toml and pool.d/'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "init" -d 'Write a first configuration, and print the nginx block for it'
complete -c fpm -n "__fish_fpm_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand start" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand start" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand start" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand start" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand start" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand start" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand start" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand start" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand stop" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand stop" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand restart" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand restart" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand reload" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand reload" -l changed -d 'Renew only the pools whose settings, php.ini or PHP have changed'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand reload" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand upgrade" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand status" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand status" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand status" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand status" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand status" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand status" -l json -d 'Print JSON'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand status" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand status" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand ping" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand ping" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand trace" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand trace" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand engines" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand engines" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand migrate" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s c -l php-ini -d 'Read this php.ini, or look for it in this directory' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand init" -s d -l define -d 'Set a php.ini entry; the value is 1 if none is given' -r
complete -c fpm -n "__fish_fpm_using_subcommand init" -s y -l fpm-config -d 'Read this configuration: TOML if its name ends in .toml, otherwise php-fpm\'s INI' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand init" -s p -l prefix -d 'Start the configuration\'s relative paths from this directory' -r -f -a "(__fish_complete_directories)"
complete -c fpm -n "__fish_fpm_using_subcommand init" -s g -l pid -d 'Write the process id to this file, unless the configuration names one' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand init" -l control -d 'Send the command to this control socket, without reading the configuration' -r -F
complete -c fpm -n "__fish_fpm_using_subcommand init" -s n -l no-php-ini -d 'Read no php.ini and no conf.d, except a file given with -c'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s e -l profile-info -d 'Have PHP compile extended information for debuggers and profilers'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s i -l info -d 'Show phpinfo() and exit'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s m -l modules -d 'List PHP\'s modules and exit'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s v -l version -d 'Show the version and exit'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s t -l test -d 'Check the configuration and exit; given twice, list every setting too'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s D -l daemonize -d 'Go into the background, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s F -l nodaemonize -d 'Stay in the foreground, whatever the configuration says'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s O -l force-stderr -d 'In the foreground, log to stderr even if it is not a terminal'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s R -l allow-to-run-as-root -d 'Let pools run as root'
complete -c fpm -n "__fish_fpm_using_subcommand init" -l all -d 'Send the command to every master that runs this program'
complete -c fpm -n "__fish_fpm_using_subcommand init" -s h -l help -d 'Show this help'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "start" -d 'Start in the background, and wait until the pools are ready'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "stop" -d 'Finish the running and waiting requests, then stop'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "restart" -d 'Stop, then start with the same flags'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "reload" -d 'Read the configuration again and renew the workers, losing no request'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "upgrade" -d 'Replace the running master with the installed program, losing no request'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "status" -d 'Show the pools and their running requests'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "ping" -d 'Exit with 0 if the pools can serve requests'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "trace" -d 'Print the PHP stack of every busy worker'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "engines" -d 'List the PHP versions that this program can run, each with its php-fpm'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "migrate" -d 'Rewrite a php-fpm configuration as fpm.toml and pool.d/'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "init" -d 'Write a first configuration, and print the nginx block for it'
complete -c fpm -n "__fish_fpm_using_subcommand help; and not __fish_seen_subcommand_from start stop restart reload upgrade status ping trace engines migrate init help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
