import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.AbstractFileSystem;
import org.apache.hadoop.fs.FilterFs;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.local.LocalFs;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * A NodeManager's disk, which sets permissions by a system call, as Hadoop's native library does.
 * Maven has no such library, and without it YARN starts chmod for each file of an archive.
 */
public class QuickLocalFs extends FilterFs {
  public QuickLocalFs(URI uri, Configuration site) throws IOException, URISyntaxException {
    super(usual(uri, new Configuration(site)));
  }

  private static AbstractFileSystem usual(URI uri, Configuration site) throws IOException {
    site.set("fs.AbstractFileSystem.file.impl", LocalFs.class.getName());
    return createFileSystem(uri, site);
  }

  @Override
  public void setPermission(Path path, FsPermission permission) throws IOException {
    Files.setAttribute(Paths.get(path.toUri().getPath()), "unix:mode", (int) permission.toShort());
  }
}
