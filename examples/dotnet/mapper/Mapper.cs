// Prints "word<TAB>1" for each run of letters and digits, in lower case.
using System;
using System.IO;
using System.Text;
using System.Text.RegularExpressions;

static class Mapper
{
    static void Main()
    {
        // A task may have no locale, so name the encoding. And write no BOM.
        var utf8 = new UTF8Encoding(false);
        var word = new Regex(@"[\p{L}\p{N}]+");
        using (var input = new StreamReader(Console.OpenStandardInput(), utf8))
        using (var output = new StreamWriter(Console.OpenStandardOutput(), utf8))
        {
            for (string line; (line = input.ReadLine()) != null;)
                foreach (Match match in word.Matches(line))
                    output.Write(match.Value.ToLowerInvariant() + "\t1\n");
        }
    }
}
