process.stdout.write("ready");
