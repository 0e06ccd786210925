from trainshed.cli import main

raise SystemExit(main())
