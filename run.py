from lit_runner import main

main()
