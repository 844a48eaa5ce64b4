from w2v_spark.cli import main

main()
