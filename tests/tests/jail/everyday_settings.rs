//! Settings and variables arrive in a jail, without their secrets.

use subjail_tests::{as_user, as_user_with};

#[test]
fn mirrors_properties_and_references_to_variables_arrive() {
    as_user(|host| {
        for (file, kept, secret) in [
            ("~/.npmrc", "//r.test/:_authToken=${NPM_TOKEN}\n", "//s.test/:_authToken=made-up\n"),
            (
                "~/.m2/settings.xml",
                "<mirror><id>near</id></mirror>",
                "<password>made-up</password>",
            ),
            (
                "~/.gradle/gradle.properties",
                "org.gradle.jvmargs=-Xmx2g\n",
                "repoPassword=made-up\n",
            ),
            ("~/.gradle/init.d/mirror.gradle", "allprojects { }\n", ""),
            ("~/.condarc", "channels:\n  - conda-forge\n", "anaconda_token: made-up\n"),
            ("~/.local/share/direnv/allow/0123", "/home/tester/project/.envrc\n", ""),
        ] {
            host.write(file, format!("{kept}{secret}"));
            host.jailed(&[], format!("cat {file}")).ok().stdout_has(kept).lacks("made-up");
        }
        let mirror = host.with_env("PIP_INDEX_URL", "https://me:made-up@r.test/simple");
        mirror.jailed(&[], "echo $PIP_INDEX_URL").ok().stdout_is("https://r.test/simple\n");
    });
}

#[test]
fn a_cache_that_a_setting_moves_is_warm_and_writable() {
    as_user(|host| {
        let settings =
            "<settings>\n<localRepository>${user.home}/jars</localRepository>\n</settings>";
        host.write("~/.m2/settings.xml", settings);
        host.write("~/.npmrc", "cache=/srv/outside/npm\n");
        host.write("~/jars/a", "jar\n");
        host.write("/srv/outside/npm/a", "tarball\n");
        let script =
            "for cache in ~/jars /srv/outside/npm; do touch $cache/b && cat $cache/a; done";
        host.jailed(&[], script).ok().stdout_is("jar\ntarball\n");
        assert!(!host.exists("~/jars/b"));
    });
}

#[test]
fn search_paths_keep_the_entries_that_the_jail_sees() {
    as_user(|host| {
        let [private, linked] = ["~/private", "~/linked"].map(|path| host.path_str(path));
        host.mkdir(&private);
        host.symlink(host.workspace(), &linked);
        let seen = format!("{}:src:/usr/lib:{linked}", host.path_str("build/lib"));
        let all = format!("{private}:{seen}");
        let host = host.with_env("PYTHONPATH", &all).with_env("LD_LIBRARY_PATH", &private);
        let script = "cd ~/linked/. && echo $PYTHONPATH ${LD_LIBRARY_PATH-unset}";
        host.jailed(&[], script).ok().stdout_is(&format!("{seen} unset\n"));
        host.jailed(&["--read", &private], script).ok().stdout_is(&format!("{all} {private}\n"));
        let nested = "PYTHONPATH=$PWD/inner subjail run -- printenv PYTHONPATH";
        host.jailed(&[], nested).ok().stdout_is(&format!("{}\n", host.path_str("inner")));
    });
}

#[test]
fn the_folders_of_sys_that_libraries_list_are_empty() {
    as_user(|host| {
        let script = "find /sys/class/power_supply /sys/class/net /sys/block /sys/bus/pci/devices -mindepth 1";
        host.jailed(&[], script).ok().stdout_is("");
    });
}

#[test]
fn ssh_reads_the_drop_ins_that_root_owns() {
    as_user_with(
        |setup| {
            setup.replace_folder("/etc/ssh");
            setup.write("/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
            setup.write("/etc/ssh/ssh_config.d/a.conf", "Port 2201\nInclude policies/default\n");
            setup.write("/etc/ssh/policies/default", "User policy\n");
            setup.write("/etc/ssh/vendor.conf", "HostName linked.test\n");
            setup.symlink("../vendor.conf", "/etc/ssh/ssh_config.d/b.conf");
        },
        |host| {
            let script = "ssh -G server | grep -E '^(port|user|hostname) '";
            host.jailed(&[], script)
                .ok()
                .stdout_is("user policy\nhostname linked.test\nport 2201\n");
        },
    );
}
