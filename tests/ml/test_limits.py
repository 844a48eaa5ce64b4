import subprocess
import sys
from pathlib import Path

# Spark's limits are fixed when it starts, so this needs a process of its own.
SCRIPT = """
import sys
from tests.model.samples import random_model
from w2v_spark.ml import Word2VecModel
from w2v_spark.spark.session import spark_session

limits = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryoserializer.buffer.max": "1m",
    "spark.rpc.message.maxSize": "1",
    "spark.driver.maxResultSize": "1m",
}
model = random_model(10_000, 200)
with spark_session("local[1]", limits) as spark:
    Word2VecModel(model).setInputCol("tokens").setOutputCol("mean").save(sys.argv[1])
    stage = Word2VecModel.load(sys.argv[1])
    mean = stage.transform(spark.sql("select array('w9999') tokens")).first().mean
    print(stage.getVectors().count(), list(mean) == model.vectors[-1].tolist())
"""


def test_a_model_above_sparks_size_limits_saves_loads_and_transforms(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "saved"]
    printed = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    assert printed.split() == ["10000", "True"]
