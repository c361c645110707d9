from hdsl.cli import main

raise SystemExit(main())
